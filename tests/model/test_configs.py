import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits import Device, InvalidRequestError
from samebits_daemon.model.configs import parse_config, parse_configs
from samebits_daemon.model.dtypes import parse_dtype
from samebits_daemon.model.flags import values
from samebits_daemon.model.names import TRUTH, stable_id

CPU = Device(id="cpu:a", node="a", vendor="cpu", model="m", torch="2", features=("avx2",))


def test_a_preset_and_flags_mix_and_the_flags_win():
    config = parse_config(" threads=4 , strict,tf32=ON")
    assert config.name == "strict,tf32=true,threads=4"
    assert config.flags.items() >= {"deterministic": True, "tf32": True, "threads": 4}.items()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("determinstic", "unknown config 'determinstic': did you mean 'deterministic'?"),
        ("thread=2", "unknown flag 'thread': did you mean 'threads'?"),
        ("threads", "flag threads needs a value: write threads=VALUE"),
        ("threads=0", "flag threads takes a whole number from 1 to 1024, not '0'"),
        ("threads=1.5", "flag threads takes a whole number from 1 to 1024, not '1.5'"),
        ("tf32=maybe", "flag tf32 takes true or false, not 'maybe'"),
        ("nondet_tol=nan", "flag nondet_tol takes a number from 0 up, not 'nan'"),
        ("cpu_isa=neon", "flag cpu_isa takes one of default, avx2, avx512, not 'neon'"),
        ("tf32=1,tf32=0", "config 'tf32=1,tf32=0' sets tf32 twice"),
    ],
)
def test_a_bad_config_names_its_fault(text, message):
    with pytest.raises(InvalidRequestError) as raised:
        parse_config(text)
    assert str(raised.value) == message


@given(
    st.fixed_dictionaries(
        {"threads": st.integers(1, 1024)},
        optional={"tf32": st.booleans(), "nondet_tol": st.floats(0, 1e9)},
    ),
    st.randoms(),
)
def test_a_config_has_one_name_however_it_is_written_and_that_name_reads_back(chosen, random):
    parts = [f"{name} = {value}" for name, value in chosen.items()]
    config = parse_config(",".join(random.sample(parts, len(parts))))
    assert config.flags == chosen
    assert config == parse_config(",".join(parts)) == parse_config(config.name)


def spellings(flag):
    """Pairs of a value and a way to write it."""
    if flag.type is bool:
        pairs = st.sampled_from([(value, word) for word, value in TRUTH.items()])
    elif flag.type is str:
        pairs = st.sampled_from([(choice, choice) for choice in flag.choices])
    else:
        low, high = flag.bounds[0], min(flag.bounds[1], 1e9)
        numbers = st.integers(int(low), int(high)) if flag.type is int else st.floats(low, high)
        pairs = numbers.map(lambda number: (number, str(number)))
    cases = st.sampled_from([str.lower, str.upper, str.title, " {} ".format])
    return st.builds(lambda pair, case: (pair[0], case(pair[1])), pairs, cases)


@given(st.fixed_dictionaries({name: spellings(flag) for name, flag in values.FLAGS.items()}))
def test_every_flag_takes_its_values_in_any_spelling(chosen):
    config = parse_config(",".join(f"{name}={text}" for name, (_, text) in chosen.items()))
    assert config.flags == {name: value for name, (value, _) in chosen.items()}
    assert parse_configs(config.name) == [config]


WORDS = st.sampled_from([*"=,| 1", "on", "strict", "threads=", "tf32=", "nondet_tol=", "1e999"])


@given(st.lists(WORDS | st.text(max_size=3)).map("".join))
def test_any_text_is_a_config_or_a_clear_error(text):
    try:
        assert all(parse_config(each.name) == each for each in parse_configs(text))
    except InvalidRequestError as error:
        assert "config" in str(error) or "flag" in str(error)  # noqa: PT017


def test_a_runner_sets_only_what_applies_and_two_threads_unless_told():
    assert values.effective({"tf32": True, "mkldnn": False}, CPU) == {"threads": 2, "mkldnn": False}


def test_an_instruction_set_that_the_processor_lacks_is_impossible():
    assert values.impossible({"cpu_isa": "avx2"}, CPU) == ""
    assert "cpu_isa=avx512" in values.impossible({"cpu_isa": "avx512"}, CPU)


@pytest.mark.parametrize("text", ["fp16", "half", "torch.float16", " Float16 "])
def test_a_dtype_has_many_spellings(text):
    assert parse_dtype(text) == "float16"


def test_ids_never_change_since_stores_hold_them():
    assert stable_id("inaccurate", "quick", 0) == "c7d33a5d0afc299b"


def test_a_matrix_is_the_cross_product_in_the_order_written():
    assert [each.name for each in parse_configs("default|strict,threads=1|4")] == [
        "default,threads=1",
        "default,threads=4",
        "strict,threads=1",
        "strict,threads=4",
    ]


def test_a_runaway_matrix_is_refused():
    with pytest.raises(InvalidRequestError, match="makes over 1000000000 configs"):
        parse_configs(",".join(["a|b"] * 20_000))
    with pytest.raises(InvalidRequestError, match="makes 300 configs"):
        parse_configs("threads=" + "|".join(map(str, range(1, 301))))


def test_a_flag_that_needs_another_is_not_set_without_it():
    assert "max_autotune" not in values.effective({"max_autotune": True}, CPU)
    assert values.effective({"max_autotune": True, "compile": True}, CPU)["max_autotune"] is True


@pytest.mark.parametrize(
    ("text", "value"), [("bf16", "bfloat16"), ("half", "float16"), ("0", "off")]
)
def test_autocast_takes_a_dtypes_other_names(text, value):
    assert parse_config(f"autocast={text}").flags == {"autocast": value}


def test_turning_tf32_off_leaves_nothing_that_wins_over_it():
    config = {"matmul_precision": "high", "threads": 1}
    assert values.turned_off(config, "tf32") == {"threads": 1, "tf32": False}
