//! Opens a page in headless Chromium.

use serde_json::Value;

use crate::{Rig, must_run};

/// Runs `script` after the page's own, and gives the object that it returns, with any `errors`.
pub fn in_browser(rig: &Rig, page: &str, script: &str) -> Value {
    const MARK: &str = "whyidle-result:";
    let listen =
        "<head><script>const errors = []; onerror = (error) => errors.push(error)</script>";
    let answer = format!(
        "<script>document.body.textContent = '{MARK}' + encodeURIComponent(JSON.stringify({{...(() => {{ {script} }})(), errors}}))</script></body>"
    );
    let page = std::fs::read_to_string(rig.path(page)).unwrap();
    std::fs::write(
        rig.path("driven.html"),
        page.replacen("<head>", listen, 1)
            .replacen("</body>", &answer, 1),
    )
    .unwrap();

    let is_there = |name: &&str| rig.command(name).arg("--version").output().is_ok();
    let browser = ["chromium", "chromium-browser", "google-chrome"]
        .into_iter()
        .find(is_there);
    let mut browser =
        rig.command(browser.expect("no Chromium; run the tests with `cargo xtask test`"));
    // These tests run as root, and Chromium then has no sandbox to offer.
    browser.args("--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --disable-component-update --disable-sync --disable-quic --window-size=1300,1000 --user-data-dir=browser --dump-dom".split(' '));
    let dom = must_run(browser.arg(rig.path("driven.html")));
    let encoded = dom.rsplit(MARK).next().unwrap().split('<').next().unwrap();
    let mut parts = encoded.trim().split('%');
    let mut json = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        json.push(u8::from_str_radix(&part[..2], 16).unwrap());
        json.extend(part[2..].bytes());
    }
    serde_json::from_slice(&json)
        .unwrap_or_else(|_| panic!("the script did not finish: {encoded:.300}"))
}
