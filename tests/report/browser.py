"""Headless browsers from PATH. Nothing is downloaded, and they reach only files and loopback."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from functools import partial
from itertools import takewhile

import pytest
from selenium import webdriver
from selenium.common import WebDriverException

from tests.server.daemon import eventually

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--window-size=1400,1000",
]
# Without a driver: Firefox's own protocol, Marionette, has WebDriver's commands under these names.
COMMANDS = {
    "newSession": "NewSession",
    "get": "Navigate",
    "refresh": "Refresh",
    "goBack": "Back",
    "goForward": "Forward",
    "getCurrentUrl": "GetCurrentURL",
    "getTitle": "GetTitle",
    "w3cExecuteScript": "ExecuteScript",
    "findElement": "FindElement",
    "findChildElements": "FindElements",
    "w3cGetActiveElement": "GetActiveElement",
    "clickElement": "ElementClick",
    "sendKeysToElement": "ElementSendKeys",
    "getElementText": "GetElementText",
    "getElementTagName": "GetElementTagName",
    "getElementAttribute": "GetElementAttribute",
    "getElementAriaLabel": "GetComputedLabel",
    "getElementValueOfCssProperty": "GetElementCSSValue",
    "isElementSelected": "IsElementSelected",
    "isElementEnabled": "IsElementEnabled",
    "actions": "PerformActions",
    "screenshot": "TakeScreenshot",
}
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "browser.newtabpage.enabled": False,
    "browser.newtab.preload": False,
    "dom.ipc.processPrelaunch.enabled": False,
}
DESKTOP, PHONE = (1400, 900), (390, 740)


def _program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {names[0]}")


class Chromium(webdriver.Chrome):
    def complaints(self):
        """The exceptions and breaches of the policy since the last call."""
        return [entry["message"] for entry in self.get_log("browser")]

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


@contextmanager
def chromium(profile):
    options = webdriver.ChromeOptions()
    options.binary_location = _program("chromium", "chromium-browser")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # it will not start otherwise
    for flag in [*FLAGS, *as_root, f"--user-data-dir={profile}"]:
        options.add_argument(flag)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SE_OFFLINE", "true")
        patch.setenv("SE_AVOID_STATS", "true")
        patch.setenv("no_proxy", "localhost,127.0.0.1")
        with Chromium(options, webdriver.ChromeService(_program("chromedriver"))) as browser:
            yield browser


class Marionette:
    """Stands in for Selenium's connection to a driver. A message is its length, `:`, and JSON."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()  # its greeting

    def _receive(self):
        length = b"".join(takewhile(bytes.isdigit, iter(partial(self._stream.read, 1), b"")))
        return json.loads(self._stream.read(int(length)))

    def call(self, command, **parameters):
        message = json.dumps([0, 1, command, parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        if error:
            raise WebDriverException(f"{error['error']}: {error['message']}")
        return result["value"] if isinstance(result, dict) and "value" in result else result

    def execute(self, command, parameters):
        if command == "newSession":
            parameters = {}
        elif command == "findChildElements":
            parameters["element"] = parameters.pop("id")
        return {"value": self.call(f"WebDriver:{COMMANDS[command]}", **parameters, full=False)}


class Firefox(webdriver.Remote):
    def _in_firefox_itself(self, script):
        call = self.command_executor.call
        call("Marionette:SetContext", value="chrome")
        try:
            return call("WebDriver:ExecuteScript", script=script, args=[])
        finally:
            call("Marionette:SetContext", value="content")

    def complaints(self):
        return self._in_firefox_itself(
            """const all = Services.console.getMessageArray();
            Services.console.reset();
            return all.filter(each => each instanceof Ci.nsIScriptError && !each.flags
                && /^(file|http):/.test(each.sourceName)).map(each => each.errorMessage)"""
        )

    def resize(self, width, height):
        """A window cannot be as narrow as a phone, but the page's frame inside it can."""
        style = f"flex: none; width: {width}px; height: {height}px"
        self._in_firefox_itself(f"gBrowser.selectedBrowser.style = '{style}'")
        eventually(lambda: self.execute_script("return innerWidth") == width)


@contextmanager
def firefox(profile):
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [_program("firefox-esr", "firefox"), "--headless", "--no-remote", "--marionette"]
    command += ["--remote-allow-system-access", "--profile", profile]
    own = {"HOME": str(profile), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    own |= {"MOZ_CRASHREPORTER_DISABLE": "1", "MOZ_HEADLESS_WIDTH": "1500"}
    own |= {"MOZ_HEADLESS_HEIGHT": "1100"}
    command += ["--width", "1500", "--height", "1100"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | own, **quiet) as process:
        try:
            file = profile / "MarionetteActivePort"
            port = eventually(lambda: file.exists() and file.read_text())
            with (
                socket.create_connection(("127.0.0.1", int(port))) as connection,
                connection.makefile("rwb") as stream,
            ):
                yield Firefox(Marionette(stream), options=webdriver.FirefoxOptions())
        finally:
            process.terminate()
