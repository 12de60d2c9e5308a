// Search quotes a page's source, in which formulas are still TeX. Keep only the plain ones.
document.addEventListener("DOMContentLoaded", () => {
  if (typeof Search === "undefined") return;
  const toText = Search.htmlToText;
  Search.htmlToText = (html, anchor) => {
    const page = new DOMParser().parseFromString(html, "text/html");
    for (const formula of page.querySelectorAll(".math")) {
      const tex = formula.textContent.trim().slice(2, -2);
      formula.textContent = /[\\{]/.test(tex) ? "[formula]" : tex;
    }
    return toText(page.documentElement.outerHTML, anchor);
  };
});

// In a narrow table, a long name may wrap after an underscore, a dot or a bracket.
document.addEventListener("DOMContentLoaded", () => {
  for (const word of document.querySelectorAll("table.docutils code .pre")) {
    const parts = word.textContent.split(/(?<=\w[_.(])(?=\w)/);
    word.replaceChildren(...parts.flatMap((part) => [document.createElement("wbr"), part]).slice(1));
  }
});
