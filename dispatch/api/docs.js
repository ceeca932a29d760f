const holder = document.getElementById("swagger-ui");
const isDark = matchMedia("(prefers-color-scheme: dark)").matches;
document.documentElement.classList.toggle("dark-mode", isDark);

SwaggerUIBundle({
  domNode: holder,
  url: "../schema/",
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  // Its themes are inline styles, which the page's policy forbids.
  syntaxHighlight: false,
  requestInterceptor(request) {
    request.headers[holder.dataset.csrfHeader] = holder.dataset.csrfToken;
    return request;
  },
});
