import pytest

from samebits import InvalidRequestError
from samebits_daemon.server.settings import Settings, read_settings, with_options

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
