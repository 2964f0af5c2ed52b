"""What a user does on the studio's page. STUDIO_SCREENSHOTS names a folder for pictures of each state."""

import base64
import os
import re
from pathlib import Path

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)> & é"
_UNLABELLED = """() => [...document.querySelectorAll("input, select, textarea, button, audio, meter, progress, img")]
    .filter(one => !(one.ariaLabel || one.labels?.length || one.textContent || one.hasAttribute("alt")))
    .map(one => one.outerHTML)"""
_DROP = """(zone, files) => {
    const dataTransfer = new DataTransfer();
    for (const [name, data] of files) dataTransfer.items.add(new File([Uint8Array.fromBase64(data)], name));
    zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
expect.set_options(timeout=120_000)


def look(page, name):
    """Each state has labelled controls and no flags, and fits a small phone."""
    assert page.evaluate(_UNLABELLED) == []
    assert not re.search(r"\s--\w|\w=\w", " ".join(page.locator(".error, .warn").all_inner_texts()).replace(MARKUP, ""))
    for width, scheme in ((320, "dark"), (1180, "light")):
        page.set_viewport_size({"width": width, "height": 760})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("STUDIO_SCREENSHOTS"):
            if (browser := page.context.browser.browser_type.name) == "chromium":
                page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder, f"{name}-{browser}-{width}.png"), full_page=True, caret="initial")


def press(page, name):
    """From the keyboard."""
    page.get_by_role("button", name=name, exact=True).first.press("Enter")


def go(page, section):
    page.get_by_role("navigation").get_by_role("link", name=section).press("Enter")
    expect(page.get_by_role("heading", name=section, level=1)).to_be_visible()


def drop(page, *paths):
    page.locator(".drop").evaluate(_DROP, [[one.name, base64.b64encode(one.read_bytes()).decode()] for one in paths])


def hears(page, meter):
    page.wait_for_function("one => one.value > -35", arg=page.get_by_label(meter).element_handle())


def begin_take(page):
    press(page, "Record")
    hears(page, "Microphone level")
    page.wait_for_timeout(1500)


def record(page):
    begin_take(page)
    press(page, "Stop recording")


def plays(player):
    return player.evaluate("async one => { await one.play(); one.pause(); return one.duration; }")
