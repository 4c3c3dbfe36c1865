from dataclasses import fields

import pytest

from samebits import Check, InvalidRequestError, SweepRequest
from samebits_daemon.server.settings import ScheduleSettings, Settings, read_settings, with_options

WHOLE = """
listen = "localhost:7000"
http = "[::1]:9000"
suites = ["my suites/modèle.py"]
reference_device = "head"

[configs.serial]
threads = 1
deterministic = "on"

[[ray.extra_nodes]]
name = "old"
cpu_isa = "default"
environment = { MKL_CBWR = "AUTO", OTHER = "1" }
"""
NO_OPTIONS = {"listen": None, "http": None, "ray": None}


@pytest.fixture
def file(tmp_path):
    for name in ("my suites/modèle.py", "a/x.py", "b/x.py"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("import samebits\n")
    return tmp_path / "settings.toml"


@pytest.mark.parametrize("text", [WHOLE, "\ufeff" + WHOLE.replace("\n", "\r\n")])
def test_every_key_is_read(file, text):
    file.write_bytes(text.encode())
    settings = read_settings(file)
    assert (str(settings.listen), str(settings.http)) == ("localhost:7000", "[::1]:9000")
    assert settings.suites == (file.parent / "my suites/modèle.py",)
    assert settings.reference_device == "head"
    assert settings.configs == {"serial": {"threads": 1, "deterministic": True}}
    assert settings.ray.extra_nodes[0].variables == {
        "ATEN_CPU_CAPABILITY": "default",
        "ONEDNN_MAX_CPU_ISA": "SSE41",
        "MKL_CBWR": "AUTO",
        "OTHER": "1",
    }


def test_the_defaults_are_loopback_and_embedded_ray(file):
    file.write_text("")
    settings = read_settings(file)
    assert (str(settings.listen), str(settings.http)) == ("127.0.0.1:7447", "127.0.0.1:9447")
    assert settings.ray.address == ""


NODE = '[[ray.extra_nodes]]\nname = "a"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('lisen = "a:1"', "unknown key 'lisen': did you mean 'listen'?"),
        ('[ray]\nadress = "a"', "ray: unknown key 'adress': did you mean 'address'?"),
        ("listen = 7447", "listen: 7447 is not an address"),
        ("listen = ", "not valid TOML: Invalid value"),
        ("\nhttp = “a:1”", "not valid TOML: Invalid value (at line 2, column 8) in 'http = “a:1”'"),
        ("a = [", "not valid TOML: Invalid value (at end of document)"),
        ('log_format = "jsno"', "log_format: unknown format 'jsno': did you mean 'json'?"),
        ("ray = 1", "ray: expected a table, not 1"),
        ("reference_device = 1", "reference_device: expected text in quotes, not 1"),
        ('suites = "a/x.py"', "suites: expected a list, not 'a/x.py'"),
        ("suites = [1]", "suites[0]: expected a path in quotes, not 1"),
        ('suites = ["a/x.py", "gone.py"]', "suites[1]: cannot read workload file"),
        ('suites = ["quick.py"]', "suites[0]: 'quick' is a built-in suite"),
        ('suites = ["a/x.py", "b/x.py"]', "suites: 2 suites are named 'x'"),
        ("[configs.a]\nthraeds = 1", "configs.a: unknown flag 'thraeds': did you mean 'threads'?"),
        ("[configs.a]\nthreads = 0", "configs.a: flag threads takes a whole number from 1 to"),
        ("[configs.strict]", "configs.strict: 'strict' is a preset"),
        ('[configs."a,b"]', "configs.a,b: a config's name cannot"),
        ("[[ray.extra_nodes]]", "ray.extra_nodes[0].name: field required"),
        (NODE + 'cpu_isa = "sse"', "ray.extra_nodes[0].cpu_isa: flag cpu_isa takes one of"),
        (NODE + "environment = {A = 1}", "ray.extra_nodes[0].environment.A: expected text"),
        (NODE + 'environment = {"A=" = ""}', "ray.extra_nodes[0].environment: 'A=' = ''"),
        (NODE + NODE, "ray: 2 extra nodes are named 'a'"),
        ('[ray]\naddress = "a:1"\n' + NODE, "ray: extra_nodes join the embedded Ray"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(file, text, message):
    file.write_text(text)
    with pytest.raises(InvalidRequestError) as raised:
        read_settings(file)
    assert str(raised.value).startswith(f"{file}: {message}")


def test_an_unreadable_file_is_named(file):
    with pytest.raises(InvalidRequestError, match=r"settings\.toml: No such file"):
        read_settings(file)
    file.write_text("listen = 1", encoding="utf-16")
    with pytest.raises(InvalidRequestError, match=r"settings\.toml: not UTF-8"):
        read_settings(file)


def test_options_win_over_the_file():
    from_file = Settings(listen="127.0.0.1:1", http="127.0.0.1:2")
    settings = with_options(from_file, listen="127.0.0.1:3", http=None, ray="127.0.0.1:4")
    assert (settings.listen.port, settings.http.port, settings.ray.address) == (3, 2, "127.0.0.1:4")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"http": "9447"}, "--http: '9447' is not an address"),
        ({"ray": ""}, "--ray is empty"),
        ({"ray": "127.0.0.1:1"}, "--ray cannot go with"),
    ],
)
def test_a_bad_option_is_named(option, message):
    with pytest.raises(InvalidRequestError, match=message):
        with_options(Settings(ray={"extra_nodes": [{"name": "a"}]}), **NO_OPTIONS | option)


@pytest.mark.parametrize(
    ("host", "loopback"),
    [
        ("127.0.0.1", True),
        ("127.8.0.1", True),
        ("[::1]", True),
        ("LocalHost", True),
        ("0.0.0.0", False),
        ("[::]", False),
        ("127.0.0.1.example", False),
    ],
)
def test_what_counts_as_loopback(host, loopback):
    assert Settings(listen=f"{host}:1").listen.loopback is loopback


def schedule(**keys):
    keys = {"name": '"n"', "cron": '"@daily"', "suites": '["quick"]'} | keys
    return "[[schedules]]\n" + "".join(f"{key} = {text}\n" for key, text in keys.items() if text)


@pytest.mark.parametrize(
    ("clean", "spelling"),
    [("true", each) for each in ("True", "TRUE", "on", "Yes", "1", '"on"', '"True"', "'1'")]
    + [("false", each) for each in ("False", "off", "no", "0", '"off"', '"0"')],
)
def test_every_switch_takes_the_usual_words(file, clean, spelling):
    text = (
        'reference_device = "a = True"\nconfigs = { a = {tf32 = @, mkldnn = @} }\n'
        "[security]\ninsecure = @# on\n" + schedule(on_change="@").replace("@daily", "0 0 * * *")
    ).rstrip()
    read = []
    for word in (clean, spelling):
        file.write_text(text.replace("@", word))
        read.append(read_settings(file))
    assert read[0] == read[1]
    assert read[1].schedules[0].on_change is read[1].security.insecure is (clean == "true")
    assert read[1].reference_device == "a = True"


def test_a_schedule_takes_every_field_of_a_request(file):
    assert {field.name for field in fields(SweepRequest)} <= ScheduleSettings.model_fields.keys()
    file.write_text(schedule() + schedule(name='"m"', checks='["forward"]', timeout_seconds="5"))
    plain, other = read_settings(file).schedules
    assert (plain.request, plain.timezone) == (SweepRequest(suites=("quick",)), "UTC")
    assert (other.request.checks, other.request.timeout_seconds) == ((Check.FORWARD,), 5)


@pytest.mark.parametrize("spelling", ["x", "x.py", "a/x.py", "./b/../a/x.py"])
def test_a_schedule_names_a_suite_as_a_user_would(file, spelling):
    suites = f'["stress", "{spelling}", "my suites/modèle.py"]'
    file.write_text('suites = ["a/x.py"]\n' + schedule(suites=suites))
    settings = read_settings(file)
    assert settings.schedules[0].request.suites == ("stress", "x", "modèle")
    found = [str(each.resolve().relative_to(file.parent)) for each in settings.suite_files]
    assert found == ["a/x.py", "my suites/modèle.py"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (schedule(name='"adhoc"'), "schedules[0].name: 'adhoc' stands for"),
        (schedule(name='"a\\n"'), "schedules[0].name: a schedule's name is"),
        (schedule() * 2, "schedules: 2 schedules are named 'n'"),
        (schedule(cron=""), "schedules[0].cron: field required"),
        (schedule(cron='"0 25 * * *"'), "'0 25 * * *' is no cron expression (bad hour)"),
        (schedule(cron='"0 0 */31 2 MON#5"'), "never fires"),
        (schedule(timezone='"Europe/Berlim"'), "did you mean 'Europe/Berlin'?"),
        (schedule(timezone='"../etc/passwd"'), "schedules[0].timezone: unknown time zone"),
        (schedule(suites="[]"), "schedules[0].suites: name at least one"),
        (schedule(suites='["quik"]'), "schedules: n: unknown suite 'quik': did you mean 'quick'?"),
        (schedule(suites='["gone.py"]'), "schedules: n: cannot read workload file"),
        (schedule(suites='["a/x.py", "b/x.py"]'), "schedules: 2 suites are named 'x'"),
        (schedule(configs='["serial"]'), "schedules: n: unknown config 'serial'"),
        (schedule(checks='["froward"]'), "schedules[0].checks[0]: unknown check 'froward'"),
        (schedule(dtypes='["float33"]'), "schedules: n: unknown dtype"),
        (schedule(repeats="0"), "schedules: n: repeats must be from 1"),
        (schedule(repeats="true"), "schedules[0].repeats: expected a whole number, not True"),
        (schedule(on_change="2"), "schedules[0].on_change: expected true or false, not 2"),
        (schedule(gpu_wait_seconds="-1"), "schedules[0].gpu_wait_seconds: input should be"),
        (schedule(device='["a"]'), "schedules[0]: unknown key 'device': did you mean 'devices'?"),
        ("[schedules]", "schedules: expected a list"),
        ("[store]\nkeep_sweeps = 0", "be greater than or equal to 1, not 0"),
        ("[store]\nkeep_days = nan", "store.keep_days: input should be"),
        ("[limits]\nwatches = 1.5", "limits.watches: expected a whole number"),
    ],
)
def test_a_mistake_in_a_schedule_or_a_bound_is_named(file, text, message):
    file.write_text(text)
    with pytest.raises(InvalidRequestError) as raised:
        read_settings(file)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        'store = "postgresql://u:hunter2@h/d"',
        '[store]\nurl = ["postgresql://u:hunter2@h/d"]',
        '[store]\nurl = "mysql://u:hunter2@h/d"',
        "[store]\nurl = postgresql://u:hunter2@h/d",
        '[store]\nurl = "host=h password=hunter2"',
    ],
)
def test_no_message_holds_a_password(file, text):
    file.write_text(text)
    with pytest.raises(InvalidRequestError, match=r"store|line 2") as raised:
        read_settings(file)
    assert "hunter2" not in str(raised.value)
