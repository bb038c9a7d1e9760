"""A headless Chromium driver whose network access is restricted to loopback."""

import os
import shutil
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from lab.process import allocate_port, wait_until

# This host name resolves to loopback, which simulates DNS rebinding.
CROSS_ORIGIN_HOST = "other-site.test"


class Browser:
    def __init__(self, profile_directory: Path) -> None:
        options: Any = webdriver.ChromeOptions()
        for flag in [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            f"--host-resolver-rules=MAP {CROSS_ORIGIN_HOST} 127.0.0.1, MAP * ~NOTFOUND,"
            " EXCLUDE 127.0.0.1",
            f"--user-data-dir={profile_directory}",
            "--window-size=1180,1000",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ]:
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        self.driver: Any = webdriver.Chrome(
            service=Service(str(shutil.which("chromedriver")), port=allocate_port()),
            options=options,
        )

    def open_url(self, url: str) -> None:
        self.driver.get(url)

    def find_element(self, selector: str) -> Any:
        return self.driver.find_element("css selector", selector)

    def execute_script(self, script: str, *arguments: object) -> object:
        return self.driver.execute_script(script, *arguments)

    def get_text(self, selector: str) -> str:
        """Returns the text of the first element matching `selector`, or "" if it is not visible."""
        return str(
            self.execute_script(
                "const element = document.querySelector(arguments[0]);"
                "return element?.checkVisibility() ? element.innerText : ''",
                selector,
            )
        )

    def wait_for_text(self, selector: str, expected_text: str) -> None:
        wait_until(
            lambda: expected_text in self.get_text(selector),
            f"element {selector} to contain {expected_text!r}",
        )

    def get_console_errors(self) -> list[str]:
        """Returns the console error messages logged since the previous call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def __enter__(self) -> "Browser":
        return self

    def __exit__(self, *_: object) -> None:
        self.driver.quit()
