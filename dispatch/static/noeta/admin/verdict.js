// A long log is verified after its page has loaded. Without scripts, the link does the same.
const pending = document.getElementById("verdict");

fetch(pending.querySelector("a").href)
  .then((response) => response.text())
  .then((html) => {
    const verdict = new DOMParser().parseFromString(html, "text/html").getElementById("verdict");
    if (verdict) pending.replaceWith(verdict);
  });
