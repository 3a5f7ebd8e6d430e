"""The pages, with a real mouse, keyboard and window: test_page.py WHYIDLE [TEST...]

It runs in a folder that has `procfs.whyidle` and `hostile.whyidle`, as `pictures.rs` leaves it.
"""

import json
import re
import subprocess
import sys
import unittest
from pathlib import Path

from chromium import TWO_FRAMES, launch

WHYIDLE = sys.argv.pop(1)
KEPT = Path(__file__).parent.parent / "recordings"
STARVED, CURED = KEPT / "faults/no_workers.whyidle", KEPT / "no_workers_cured.whyidle"
EVALUATING = KEPT / "faults/frequent_validation.whyidle"
UNITS = {"µs": 1e-6, "ms": 1e-3, "s": 1}

# The share of a GPU's row that has the colour of the page behind it, within a span of time.
STRIPED = """([from, to]) => {
  show(range(from, to - from));
  const pixels = byId('gpus').getContext('2d').getImageData(300, 45, 600, 20).data;
  return new Uint32Array(pixels.buffer).filter((pixel) => pixel === 0xffffffff).length / 12000;
}"""


def whyidle(*words):
    return subprocess.run([WHYIDLE, *words], check=True, capture_output=True, text=True).stdout


def gpu_of(recording):
    return json.loads(whyidle("report", recording, "--format=json"))["gpus"][0]


def seconds(words):
    value, unit = words.split()
    return float(value) * UNITS[unit]


class Pages(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.browser = cls.enterClassContext(launch())

    def open(self, *words, width=1300, scheme="light"):
        whyidle(*words, "-o", "page.html")
        return self.visit(Path("page.html").resolve().as_uri(), width, scheme)

    def visit(self, address, width=1300, scheme="light"):
        size = {"width": width, "height": 900}
        page = self.browser.new_page(viewport=size, color_scheme=scheme)
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda said: said.type == "error" and errors.append(said.text))
        page.on("request", lambda request: requests.append(request.url))
        self.addCleanup(lambda: self.assertEqual((errors, len(requests)), ([], 1)))
        self.addCleanup(page.close)
        page.set_default_timeout(10_000)
        page.goto(address)
        page.evaluate(TWO_FRAMES)
        return page

    def test_it_opens_on_the_verdict_the_line_the_gain_and_a_typical_step(self):
        page, gpu = self.open("report", STARVED), gpu_of(STARVED)
        advice, first = gpu["advice"][0], page.locator(".advice li").first
        self.assertIn("starved by preprocessing", page.inner_text("h1"))
        self.assertIn("{file}:{line}".format(**advice["location"]), first.inner_text())
        self.assertIn(f"{advice['speedup']:.1f}x", first.inner_text())
        step = page.locator(".typical").bounding_box()
        self.assertLess(first.bounding_box()["y"], step["y"])
        self.assertLess(step["y"] + step["height"], 900)
        took = re.search("took (.*?),", page.inner_text(".typical h2"))[1]
        self.assertAlmostEqual(seconds(took) / gpu["steps"]["p50_s"], 1, delta=0.1)
        parts = set(page.locator(".typical .parts i").all_text_contents())
        self.assertLessEqual({"data", "forward", "backward", "optimizer"}, parts)
        self.assertTrue(page.locator('.gpu i[title*="pipeline.preprocess"]').count())
        lanes = self.open("report", CURED).inner_text(".typical .lanes")
        self.assertEqual(lanes.count("pt_data_worker"), gpu_of(CURED)["loaders"][0]["workers"])

    def test_a_step_is_clicked_and_its_address_opens_on_it(self):
        page, gpu = self.open("report", EVALUATING), gpu_of(EVALUATING)
        self.assertEqual(page.evaluate("gpus[0].steps.length"), gpu["steps"]["count"])
        self.assertRegex(page.inner_text("#step-legend"), r"(?s)pipeline\.|trainer\.")
        self.assertRegex(page.inner_text("#step-legend"), "(?s)start-up.*evaluation")
        page.click("#slowest-step")
        self.assertAlmostEqual(
            seconds(re.search("took (.*?),", page.inner_text("#chain"))[1]) / gpu["steps"]["max_s"],
            1,
            delta=0.03,
        )
        slowest = page.inner_text("#chain")
        page.click(".typical a")
        self.assertNotEqual(page.inner_text("#chain"), slowest)
        page.click("#slowest-step")
        ring = page.locator(".ring").bounding_box()
        page.evaluate("show({step: null, ...wholeRun})")
        page.mouse.click(ring["x"] + 7, ring["y"] + 7)
        self.assertEqual(page.inner_text("#chain"), slowest)
        self.assertIn("(trainer)", page.inner_text("#chain ol"))
        self.assertLess(page.evaluate("(view.to - view.from) / data.length"), 0.5)
        # The address follows the view after a delay, so until then it is an earlier step's.
        page.wait_for_url(re.compile(f"step={page.evaluate('view.step')}&from="))
        linked = self.visit(page.url)
        self.assertEqual(linked.inner_text("#chain"), slowest)
        self.assertAlmostEqual(linked.evaluate("view.to"), page.evaluate("view.to"), delta=2)
        self.assertEqual(self.visit(page.url + "&gpu=9&from=x&at=").inner_text("h1")[:4], "Idle")

    def test_a_listed_stall_is_on_the_timeline_at_the_time_that_the_text_gives(self):
        page = self.open("report", STARVED)
        length, at = re.search(r"Stalls: +(.*?) at (.*?) s", whyidle("report", STARVED)).groups()
        page.click(f"#stalls >> text='{length} at {at} s'")
        self.assertIn(f"a stall of {length} at {at} s", page.inner_text("#chain"))
        self.assertLess(abs(page.evaluate("view.at") / 1e6 - float(at)), seconds(length) + 0.05)
        chain = page.inner_text("#chain")
        page.evaluate("show({at: null, ...range(view.from, 1.1 * (view.to - view.from))})")
        box = page.locator("#gpus").bounding_box()
        page.click("#gpus", position={"x": 190 + (box["width"] - 190) / 2.2, "y": 55})
        self.assertEqual(page.inner_text("#chain"), chain)
        part = json.loads(whyidle("report", STARVED, "-fjson", f"--from={float(at) - 0.1}s"))
        self.assertAlmostEqual(part["gpus"][0]["window_start_s"], float(at) - 0.1, delta=0.05)

    def test_inferred_time_is_hatched(self):
        page = self.open("report", EVALUATING)
        self.assertIn("hatched: inferred", page.inner_text("#cause-legend"))
        opens, inferred = page.evaluate("[gpus[0].window[0], gpus[0].inferred[0]]")
        self.assertGreater(page.evaluate(STRIPED, inferred), 0.2)
        self.assertEqual(page.evaluate(STRIPED, [opens, inferred[0]]), 0)

    def test_windows_of_nvml_are_not_stalls(self):
        page = self.open("report", "procfs.whyidle")
        self.assertFalse(page.is_visible("#next-stall") or page.inner_text("#stalls"))
        page.evaluate("show(idleView(0, sliceOf(gpus[0], 3)))")
        self.assertRegex(page.inner_text("#chain"), "idle within .*inferred from NVML")
        self.assertNotIn("stall", page.inner_text("#chain"))

    def test_the_flame_graph_is_searched_and_keeps_native_frames_apart(self):
        page = self.open("report", STARVED)
        own = page.locator("#flame-graph .own").all_text_contents()
        self.assertTrue(own and not any("dataloader.py" in name for name in own), own)
        self.assertNotRegex(page.inner_text("#flame-graph"), r"\.so")
        page.fill("#search", "DATALOADER.py")
        self.assertGreater(int(page.inner_text("#matched").split("%")[0]), 80)
        self.assertTrue(page.locator("#flame-graph .match").count())
        page.select_option("#language", "native")
        self.assertRegex(page.inner_text("#flame-graph"), r"\.so")
        self.assertNotIn(".py:", page.inner_text("#flame-graph"))

    def test_several_recordings_are_each_named(self):
        page = self.open("report", STARVED, CURED)
        for words in (page.inner_text("header"), page.inner_text("#step-gpu")):
            self.assertIn(STARVED.name, words)
            self.assertIn(CURED.name, words)
            self.assertIn(gpu_of(CURED)["host"], words)
        titles = page.locator(".device").all_inner_texts()
        self.assertEqual([".whyidle: GPU 0 " in title for title in titles], [True, True])
        self.assertEqual(page.locator(".typical").count(), 2)

    def test_the_causes_add_up(self):
        recording = KEPT / "training/resnet.whyidle"
        page = self.open("report", recording)
        times = page.locator(".causes tbody td:nth-child(2)").all_inner_texts()
        self.assertIn("smaller", page.inner_text(".causes"))
        self.assertAlmostEqual(
            sum(map(seconds, times)) / gpu_of(recording)["idle_s"], 1, delta=0.02
        )

    def test_a_phone_in_light_and_dark(self):
        grounds = set()
        for scheme in ("light", "dark"):
            for words in (["report", STARVED, CURED], ["diff", CURED, STARVED]):
                page = self.open(*words, width=390, scheme=scheme)
                page.evaluate(
                    "document.querySelectorAll('details').forEach(all => all.open = true)"
                )
                self.assertLessEqual(page.evaluate("document.documentElement.scrollWidth"), 390)
                self.assertGreater(page.locator(".lane").first.bounding_box()["width"], 200)
                grounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        self.assertEqual(len(grounds), 2)

    def test_the_keyboard_alone(self):
        page, reached = self.open("report", STARVED), []

        def tab_to(name):
            while page.evaluate("document.activeElement.id") != name:
                page.keyboard.press("Tab")
                reached.append(name)
                self.assertLess(len(reached), 40)

        def after(key):
            page.keyboard.press(key)
            return page.evaluate("view")

        tab_to("step-plot")
        self.assertEqual([after("ArrowRight")["step"] for _ in range(3)], [0, 1, 2])
        tab_to("gpus")
        self.assertEqual(after("]")["step"], 3)
        wide, close = after("-"), after("+")
        self.assertAlmostEqual((wide["to"] - wide["from"]) / (close["to"] - close["from"]), 2)
        self.assertGreater(after("ArrowRight")["from"], close["from"])
        after("n")
        self.assertIn("a stall of", page.inner_text("#chain"))
        self.assertEqual(after("Home")["from"], 0)
        tab_to("search")
        for key in ("Tab", "Tab", "Enter"):
            after(key)
        self.assertEqual(page.evaluate("document.activeElement.style.width"), "100%")

    def test_a_diff_has_both_steps_and_the_function_that_grew(self):
        page = self.open("diff", CURED, STARVED)
        self.assertIn("worse", page.inner_text("h1"))
        data = page.locator('.parts i[title^="data"]')
        self.assertGreater(*(data.nth(side).bounding_box()["width"] for side in (1, 0)))
        function = gpu_of(STARVED)["causes"][0]["evidence"][0]["functions"][0]["function"]
        self.assertRegex(page.inner_text(".functions tr:nth-child(2)"), rf"(?s)^{function}.*\+")

    def test_names_stay_text(self):
        page = self.open("report", "hostile.whyidle")
        self.assertIn("Lift the limit", page.inner_text(".advice"))
        self.assertTrue(page.locator(".buckets i").count())
        page.click("#next-stall")
        self.assertIn("<script>alert(1)<", page.inner_text("#chain"))
        self.assertEqual(page.locator("script").count(), 3)
        page = self.open("diff", "hostile.whyidle", "hostile.whyidle")
        self.assertIn("<script>alert(1)<", page.inner_text("main"))
        self.assertEqual(page.locator("script").count(), 1)


unittest.main()
