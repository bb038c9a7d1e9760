"""Generates docs/ui.png, a screenshot of `shunt ui` during the demo's rebalance job."""

import base64
import json
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from lab.browser import Browser
from lab.demo import SHUNT_BINARY, start_flights_cluster
from lab.process import wait_until


def main() -> None:
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        cluster = stack.enter_context(start_flights_cluster(Path(directory)))

        def start_shunt(*arguments: str) -> subprocess.Popen[bytes]:
            process = subprocess.Popen(
                [SHUNT_BINARY, *arguments, "--journal", f"{directory}/journal.db"],
                stdout=subprocess.PIPE,
            )
            stack.callback(process.kill)
            return process

        ui_stdout = start_shunt("ui", "--listen", "127.0.0.1:0", "--json").stdout
        assert ui_stdout
        ui_info = json.loads(ui_stdout.readline())
        browser = stack.enter_context(Browser(Path(directory) / "browser"))
        browser.open_url(f"{ui_info['url']}#token={ui_info['token']}")
        start_shunt(
            "clickhouse",
            "rebalance",
            cluster.nodes[0].url,
            "demo.flights",
            "--shell",
            "sh -c",
            "--batch-size",
            "1",
            "--rate",
            "200KiB",
            "--execute",
        )
        wait_until(
            lambda: browser.get_text("#details dd")[:2] not in ("", "0%"),
            "job progress to exceed 0%",
        )
        clip_rect = browser.find_element("#job").rect
        shards_rect = browser.find_element("#shards").rect
        clip_rect.update(
            x=clip_rect["x"] + 1,
            width=clip_rect["width"] - 1,
            scale=1,
            height=shards_rect["y"] + shards_rect["height"] + 16 - clip_rect["y"],
        )
        screenshot = browser.driver.execute_cdp_cmd("Page.captureScreenshot", {"clip": clip_rect})
        (SHUNT_BINARY.parents[1] / "docs/ui.png").write_bytes(base64.b64decode(screenshot["data"]))


if __name__ == "__main__":
    main()
