// Keeps a page up to date. The server renders everything: this fetches the page again, when the
// socket or a timer says so, and patches in what changed. Every form also works without it.
"use strict";
{
const POLL_MS = 3000;
const SOCKETLESS_POLL_MS = 1000;
const HEADERS = { "X-Requested-With": "noeta" };
const byId = (id) => document.getElementById(id);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const hasKeyboard = () => matchMedia("(hover: hover)").matches;
const root = byId("noeta");
const heading = byId("n-heading");
const items = byId("n-items");

// Patching in place keeps focus, selection, open cards and what has been typed.

function patch(old, fresh) {
  if (old.matches("[data-own], [name=nonce]") || old.isEqualNode(fresh)) return;
  const isOurs = (name) => name === "open" || name === "aria-busy";
  for (const name of old.getAttributeNames()) {
    if (!isOurs(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (!isOurs(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (!old.matches("textarea")) patchNodes(old, [...old.childNodes], [...fresh.childNodes]);
}

// `olds` are the last children of `parent`. Elements that stay are never moved if they can help it.
function patchNodes(parent, olds, freshes) {
  const keyOf = (node) =>
    node.tagName ? node.id || `${node.tagName} ${node.className} ${node.getAttribute("name")}` : "";
  const spare = Map.groupBy(olds, keyOf);
  const sameText = olds.length === freshes.length && olds.every((node, place) =>
    keyOf(node) === keyOf(freshes[place]) && node.nodeValue === freshes[place].nodeValue);
  const pairs = freshes.map((fresh) =>
    [fresh.tagName || sameText ? spare.get(keyOf(fresh))?.shift() : null, fresh]);
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = olds.find((node) => node.parentNode) ?? null;
  for (const [old, fresh] of pairs) {
    if (old?.tagName) patch(old, fresh);
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? fresh, next);
  }
}

function keepingToTheEnd(change) {
  const page = document.scrollingElement;
  const atEnd = items && page.scrollHeight - page.scrollTop - page.clientHeight < 40;
  change();
  if (atEnd) page.scrollTop = page.scrollHeight;
}

function show(page, withOnce = false) {
  const unsent = byId("n-send")?.elements.text;
  const asks = [...root.querySelectorAll(".n-ask")];
  keepingToTheEnd(() => {
    for (const region of root.querySelectorAll(withOnce ? "[data-region]" : "[data-region='']")) {
      patch(region, page.getElementById(region.id));
    }
    if (items) showItems(page);
    if (unsent?.value && !unsent.isConnected) byId("n-standing").after(unsent);
    showDraft();
  });
  // A click meant for an ask that has just gone must not decide the one that takes its place.
  if (asks.some((ask) => !ask.isConnected)) {
    const settling = { opacity: [0.4, 1], pointerEvents: ["none", "none"] };
    for (const ask of root.querySelectorAll(".n-ask")) ask.animate(settling, 600);
  }
}

function showItems(page) {
  const fresh = page.getElementById("n-items");
  const first = Number(fresh.dataset.first);
  const isAddition = "addition" in fresh.dataset && first >= Number(items.dataset.first);
  const olds = [...items.children].filter((item) => !isAddition || item.dataset.seq >= first);
  patchNodes(items, olds, [...fresh.children]);
  items.dataset.settled = fresh.dataset.settled;
  if (!isAddition) showStart(page);
}

function showStart(page) {
  items.dataset.first = page.getElementById("n-items").dataset.first;
  patch(byId("n-earlier"), page.getElementById("n-earlier"));
}

// Refreshing: one request at a time, with rests that grow with what a request costs the server.

const UNCHANGED = Symbol();
let stale = false;
let refreshing = false;
let leaving = false;

async function refresh() {
  stale = true;
  if (refreshing || !root.dataset.live) return;
  refreshing = true;
  while (stale && !document.hidden && !leaving) {
    stale = false;
    const began = performance.now();
    const fresh = await fetchPage().catch(() => null);
    byId("n-offline").textContent = fresh || leaving ? "" : "Reconnecting…";
    if (fresh?.getElementById?.("noeta")?.dataset.live) show(fresh);
    // The login or access has ended, or the log is damaged. The page itself will say which.
    else if (fresh && fresh !== UNCHANGED) go(root.dataset.live);
    await pause(Math.min(Math.max(2 * (performance.now() - began), 50), POLL_MS));
  }
  refreshing = false;
}

async function fetchPage() {
  const url = new URL(root.dataset.live, location);
  if (heading) url.searchParams.set("stamp", heading.dataset.stamp);
  if (items) url.searchParams.set("after", items.dataset.settled);
  const response = await fetch(url, { headers: HEADERS, redirect: "manual" });
  if (response.status >= 500) return null;
  return response.status === 204 ? UNCHANGED : parse(response.ok ? await response.text() : "");
}

function go(url) {
  leaving = true;
  location.assign(url);
}

async function poll() {
  for (;;) {
    connect();
    await pause(heading?.dataset.socket && socket?.readyState !== 1 ? SOCKETLESS_POLL_MS : POLL_MS);
    refresh();
  }
}

// The socket. Without one, as under WSGI, polling carries on and only the draft is missing.

let socket = null;
let failures = 0;
let connectAt = 0;

function connect() {
  if (!heading?.dataset.socket) return socket?.close();
  if (socket || performance.now() < connectAt) return;
  const url = new URL(`${heading.dataset.socket}?after=${heading.dataset.seq}`, location);
  url.protocol = url.protocol.replace("http", "ws");
  socket = new WebSocket(url);
  socket.onopen = () => (failures = 0);
  socket.onmessage = ({ data }) => {
    const frame = JSON.parse(data);
    if (frame.ephemeral) addToDraft(frame);
    else refresh();
  };
  socket.onclose = () => {
    socket = null;
    connectAt = performance.now() + Math.min(250 * 2 ** failures++, 60_000);
    refresh();
  };
}

// The draft: text that the model is still writing. The server renders its finished paragraphs.

let draft = { seq: -1 };

function addToDraft({ seq, thinking, offset, text }) {
  if (!byId("n-draft")) return;
  if (seq !== draft.seq) draft = { seq, thinking: "", text: "", ends: {}, rendered: 0, html: "" };
  const kind = thinking ? "thinking" : "text";
  // The server counts code points. After a reconnection it repeats what it has.
  const points = [...text];
  const known = (draft.ends[kind] ?? 0) - offset;
  draft[kind] += known < 0 ? ` … ${text}` : points.slice(known).join("");
  draft.ends[kind] = offset + Math.max(points.length, known);
  keepingToTheEnd(showDraft);
  renderDraft(draft);
}

function showDraft() {
  const box = byId("n-draft");
  if (!box) return;
  const { request, seq } = heading.dataset;
  box.hidden = !(draft.seq === Number(request) || draft.seq > Number(seq));
  if (box.hidden) return;
  const [thinking, prose, rest] = box.children;
  thinking.hidden = !draft.thinking;
  thinking.lastElementChild.textContent = draft.thinking;
  if (prose.source !== draft.html) prose.innerHTML = prose.source = draft.html;
  rest.textContent = draft.text.slice(draft.rendered).trimStart();
}

async function renderDraft(mine) {
  const end = mine.text.lastIndexOf("\n") + 1;
  const token = root.querySelector("[name=csrfmiddlewaretoken]");
  if (mine.rendering || end <= mine.rendered || !token || document.hidden) return;
  mine.rendering = true;
  const body = new URLSearchParams({ [token.name]: token.value, text: mine.text.slice(0, end) });
  const url = byId("n-draft").children[1].dataset.render;
  const options = { method: "POST", headers: HEADERS, body, redirect: "manual" };
  const response = await fetch(url, options).catch(() => null);
  if (!response?.ok) return; // The rest of this draft stays plain text.
  Object.assign(mine, { html: await response.text(), rendered: end });
  keepingToTheEnd(showDraft);
  await pause(250);
  mine.rendering = false;
  if (mine === draft) renderDraft(mine);
}

// Forms are sent in the background, so that a refusal loses neither text nor chosen files.

async function submit(form, submitter) {
  const body = new FormData(form, submitter);
  const returnedTo = form.closest(".n-user")?.querySelector(".n-text")?.textContent;
  form.ariaBusy = "true";
  const options = { method: "POST", headers: HEADERS, body, redirect: "manual" };
  const response = await fetch(form.action, options).catch(() => null);
  form.ariaBusy = null;
  form.closest("[popover]")?.hidePopover();
  for (const box of root.querySelectorAll(".n-error, #n-decided")) box.textContent = "";
  if (response?.status !== 204) {
    // After a conflict the ask is about to go, and would take the message with it.
    const own = response?.status !== 409 && form.closest(".n-ask")?.querySelector(".n-error");
    const box = own || root.querySelector(".n-error:not(.n-ask *)");
    box.textContent = await refusalOf(response);
    return box.scrollIntoView({ block: "nearest" });
  }

  const next = new URL(response.headers.get("Location"), location);
  if (next.pathname !== location.pathname || !root.dataset.live) return go(next);
  if (body.has("nonce")) clear(form, body);
  const message = byId("n-send")?.elements.text;
  if (returnedTo && message) message.value ||= returnedTo;
  if (heading) {
    document.scrollingElement.scrollTop = items ? document.scrollingElement.scrollHeight : 0;
    return refresh();
  }
  next.search += location.search.replace(/[?&]decided=[^&]*/, "").replace("?", "&");
  show(parse(await (await fetch(next)).text()), true);
  byId("n-main").focus({ preventScroll: true });
}

function clear(form, sent) {
  const { text, files, nonce } = form.elements;
  if (text.value.startsWith(sent.get("text"))) text.value = text.value.slice(sent.get("text").length);
  files.value = "";
  nameFiles(form);
  nonce.value = crypto.getRandomValues(new Uint32Array(4)).join("");
}

function nameFiles({ elements: { files, chosen } }) {
  chosen.value = [...files.files].map((file) => file.name).join(", ");
}

function attach(event) {
  const form = event.target.closest(".n-composer");
  const added = (event.clipboardData ?? event.dataTransfer).files;
  // A word processor puts a picture of the copied text beside the text itself.
  if (!form || !added.length || event.clipboardData?.types.includes("text/rtf")) return;
  event.preventDefault();
  const all = new DataTransfer();
  for (const file of [...form.elements.files.files, ...added]) all.items.add(file);
  form.elements.files.files = all.files;
  nameFiles(form);
}

async function refusalOf(response) {
  if (!response) return "The server cannot be reached. Nothing was lost: try again.";
  if (response.type === "opaqueredirect") return "You are signed out. Sign in again in another tab.";
  if (response.headers.get("Content-Type")?.startsWith("text/plain")) return response.text();
  if (response.status === 403) return "This form has expired. Copy your text, then reload the page.";
  if (response.status === 413) return "This is more than the server takes at once. Attach less.";
  return `The server refused this with status ${response.status}.`;
}

async function showEarlier(link) {
  const page = parse(await (await fetch(link.href)).text());
  const earlier = page.getElementById("n-items");
  if (!earlier) return go(link.href);
  const anchor = items.firstElementChild;
  const top = anchor?.getBoundingClientRect().top;
  items.prepend(...[...earlier.children].filter((item) => !byId(item.id)));
  showStart(page);
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

root.addEventListener("submit", (event) => {
  if (!("async" in event.target.dataset)) return;
  event.preventDefault();
  if (!event.target.ariaBusy) submit(event.target, event.submitter);
});
root.addEventListener("click", (event) => {
  if (!event.target.matches("[data-earlier]")) return;
  event.preventDefault();
  showEarlier(event.target);
});
root.addEventListener("change", ({ target }) => {
  if (target.matches("[data-filters] select")) target.form.requestSubmit();
  if (target.matches("[type=file]")) nameFiles(target.form);
});
root.addEventListener("toggle", ({ target }) => {
  // On a task's page the editor would open behind the composer.
  if (target.matches(".n-decide [open]")) target.scrollIntoView({ block: "nearest" });
}, true);
root.addEventListener("paste", attach);
root.addEventListener("drop", attach);
root.addEventListener("keydown", (event) => {
  const { key, target, shiftKey, isComposing } = event;
  // A phone's keyboard has no other way to make a new line.
  const sends = key === "Enter" && !shiftKey && !isComposing && hasKeyboard();
  if (!sends || !target.matches("form [data-enter]")) return;
  event.preventDefault();
  target.form.requestSubmit(target.form.querySelector(".n-primary"));
});
document.addEventListener("visibilitychange", refresh);
addEventListener("pageshow", () => (leaving = false));

if (root.dataset.live) {
  if (items) document.scrollingElement.scrollTop = document.scrollingElement.scrollHeight;
  if (hasKeyboard() && !root.querySelector(".n-ask")) byId("n-send")?.elements.text.focus();
  poll();
}
}
