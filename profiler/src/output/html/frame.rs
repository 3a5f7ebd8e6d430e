//! What every page has around its content.

use std::io::{self, Write};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::report::outline::Tone;

const STYLE: &str = include_str!("page.css");
const THEME: &str = include_str!("theme.js");
/// The page may load nothing and send nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub fn class_of(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Unsure => "unsure",
        Tone::Bad => "bad",
    }
}

/// Each entry is a name and a background.
pub fn legend<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Markup {
    html! { div.legend { @for (name, background) in entries {
        span { i style={ "background:" (background) } {} (name) }
    } } }
}

pub fn write(title: &str, header: &Markup, main: &Markup, out: &mut dyn Write) -> io::Result<()> {
    let page = html! {
        (DOCTYPE) html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { "whyidle: " (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header { b { "whyidle" } div { (header) } button #theme { "Light / dark" } }
                script { (PreEscaped(THEME)) }
                main { (main) }
            }
        }
    };
    writeln!(out, "{}", page.into_string())
}
