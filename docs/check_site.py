"""Open every page of the built site in headless Chromium, and print what is wrong with it."""

import ast
import functools
import http.server
import shutil
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from playwright.sync_api import Page, sync_playwright

SITE = Path(__file__).parent / "_build/html"
FIRST_RESULTS = {
    "benchmark": "guides/performance.html",
    "speed": "guides/performance.html",
    "flash attention": "guides/attention.html",
}
READ_PAGE = r"""async () => {
  await window.MathJax?.startup?.promise;
  const all = (selector) => [...document.querySelectorAll(selector)];
  const prose = document.querySelector("article").cloneNode(true);
  prose.querySelectorAll("pre, code, mjx-container").forEach((node) => node.remove());
  return {
    ids: all("[id]").map((node) => node.id),
    links: all("a[href]").map((node) => node.href),
    formulas: [
      ...all(".math").filter((node) => !node.querySelector("mjx-container")),
      ...all("mjx-merror, mjx-mtext[style*='red']"),
    ].map((node) => node.textContent).concat(prose.textContent.match(/\\[a-z]{3,}|\$\$/g) ?? []),
    overflows: [document.documentElement, ...all(".table-wrapper")]
      .filter((node) => node.scrollWidth > node.clientWidth + 1)
      .map((node) => node.querySelector("th, h1")?.textContent),
    clipped: all("div.math")
      .filter((node) => node.querySelector("mjx-math")?.offsetWidth > node.clientWidth + 1)
      .map((node) => node.closest("dl, section").querySelector("dt, h1, h2, h3").textContent),
    undescribed: all("article img").map((node) => node.alt).filter((alt) => !alt.includes(" ")),
  };
}"""


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def watch(page: Page, origin: str, problems: list[str]) -> None:
    def note(text: str) -> None:
        problems.append(f"{page.url}: {text}")

    def refuse(route) -> None:
        note(f"remote request {route.request.url}")
        route.abort()

    def failed(request) -> None:
        # Leaving a page cancels what it still loads, such as its icon.
        if request.failure != "net::ERR_ABORTED":
            note(f"failed request {request.url}: {request.failure}")

    page.route(lambda url: not url.startswith(origin), refuse)
    page.on("console", lambda message: message.type == "error" and note(message.text))
    page.on("pageerror", lambda error: note(str(error)))
    page.on("requestfailed", failed)
    page.on("response", lambda reply: reply.status >= 400 and note(f"missing {reply.url}"))


def page_problems(page: Page, origin: str) -> Iterator[str]:
    pages = {}
    for file in sorted(SITE.rglob("*.html")):
        path = file.relative_to(SITE).as_posix()
        if not path.startswith("_static/"):
            page.goto(origin + path, wait_until="networkidle")
            pages[path] = page.evaluate(READ_PAGE)
    print(f"opened {len(pages)} pages")
    for path, found in pages.items():
        yield from (f"{path}: formula not rendered: {text}" for text in found["formulas"])
        yield from (f"{path}: wider than a phone: {text}" for text in found["overflows"])
        yield from (f"{path}: formula clipped on a phone: {text}" for text in found["clipped"])
        yield from (f"{path}: picture without alt text: {alt}" for alt in found["undescribed"])
        for link in {link for link in found["links"] if link.startswith(origin)}:
            parts = urlsplit(link)
            target, anchor = unquote(parts.path[1:]), unquote(parts.fragment)
            if not (SITE / target).exists() or (anchor and anchor not in pages[target]["ids"]):
                yield f"{path}: dead link {link}"


def search_problems(page: Page, origin: str) -> Iterator[str]:
    page.goto(f"{origin}search.html?q=pad_constant_like", wait_until="networkidle")
    page.wait_for_selector("#search-results a[href$='#jtensor.pad_constant_like']")
    page.wait_for_selector("#search-results .context")
    for text in page.locator("#search-results .context").all_inner_texts():
        if "\\" in text:
            yield f"search shows TeX: {text}"
    for query, expected in FIRST_RESULTS.items():
        page.goto(f"{origin}search.html?q={quote(query)}", wait_until="networkidle")
        first = page.wait_for_selector("#search-results li a").get_attribute("href")
        if not first.startswith(expected):
            yield f"search for {query!r} gives {first} first, not {expected}"


def copying_problems(page: Page, origin: str) -> Iterator[str]:
    """These pages' examples show tracebacks and other output, which is not to be copied."""
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    for path in ("index.html", "reference/checking.html"):
        page.goto(origin + path, wait_until="networkidle")
        buttons = page.locator(":is(.cell, .doctest) button.copybtn").all()
        if not buttons:
            yield f"{path}: no example can be copied"
        elif buttons[0].evaluate("button => getComputedStyle(button).opacity") != "1":
            yield f"{path}: a touch screen shows no copy button"
        for button in buttons:
            button.click()
            code = page.evaluate("navigator.clipboard.readText()")
            try:
                ast.parse(code)
            except SyntaxError:
                yield f"{path}: copies more than code: {code}"


def main() -> None:
    handler = functools.partial(QuietHandler, directory=SITE)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    origin, problems = f"http://127.0.0.1:{server.server_port}/", []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 390, "height": 800}, has_touch=True)
        watch(page, origin, problems)
        for check in (page_problems, search_problems, copying_problems):
            problems.extend(list(check(page, origin)))
        print("\n".join(problems) or "no problems")
        sys.exit(bool(problems))


if __name__ == "__main__":
    main()
