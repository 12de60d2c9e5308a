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

// In a narrow table, a long name may wrap after an underscore, a dot, a bracket or an equals sign.
document.addEventListener("DOMContentLoaded", () => {
  for (const word of document.querySelectorAll("table.docutils code .pre")) {
    const parts = word.textContent.split(/(?<=[\w)][_.(=])(?=[\w"])/);
    word.replaceChildren(...parts.flatMap((part) => [document.createElement("wbr"), part]).slice(1));
  }
});

// A formula that is wider than the page shrinks to fit, down to a size that can still be read.
window.addEventListener("load", async () => {
  await window.MathJax?.startup?.promise;
  const fit = () => {
    for (const box of document.querySelectorAll("div.math")) {
      box.style.fontSize = "";
      const share = box.clientWidth / box.querySelector("mjx-math").offsetWidth;
      const size = parseFloat(getComputedStyle(box).fontSize);
      if (share < 1) box.style.fontSize = `${Math.max(0.98 * share * size, 9.5)}px`;
    }
  };
  fit();
  window.addEventListener("resize", fit);
});
