"""Packed text, workbooks, Parquet, MAT-files and ULog give the episode that a CSV file gives."""

import gzip
import struct
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.io

import mbrl
from mbrl.logs import sheet
from tests.logs.samples import CLEAN, NANOSECONDS, SPEC, THETA, TIME, TORQUE, assert_clean

pytestmark = pytest.mark.filterwarnings("error")


def save_ulog(path, frame):
    """By PX4's description of the format: a topic for each column, the second at half the rate."""

    def message(kind, body):
        return struct.pack("<HB", len(body), ord(kind)) + body

    definitions, data = b"", b""
    for number, name in enumerate(["theta", "torque"]):
        definitions += message("F", f"{name}:uint64_t timestamp;double[2] v;".encode())
        data += message("A", struct.pack("<BH", number, number) + name.encode())
        for time, value in frame[["time", name]][:: number + 1].to_numpy():
            data += message("D", struct.pack("<HQdd", number, round(1e6 * time) + 7, 0, value))
    path.write_bytes(b"ULog\x01\x12\x35\x01" + bytes(8) + definitions + data)


def save_text(path, frame):
    frame.to_csv(path, index=False)


WRITERS = {
    **dict.fromkeys(["a.csv.gz", "a.csv.bz2", "a.tsv.xz", "a.zip", "a.out"], save_text),
    "a.xlsx": lambda path, frame: frame.to_excel(path, index=False),
    "a.parquet": lambda path, frame: frame.to_parquet(path),
    "a.mat": lambda path, frame: scipy.io.savemat(path, frame.to_dict("list"), do_compression=True),
    "a.npz": lambda path, frame: np.savez_compressed(path, **frame),
    "a.ulg": save_ulog,
}
COLUMNS = {"a.ulg": {"theta": "theta/v[1]", "torque": "torque.1/v[1]"}}


@pytest.fixture(params=WRITERS)
def name(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


def test_every_format_reads_alike(name, tmp_path):
    WRITERS[name](tmp_path / name, CLEAN)
    log = mbrl.read_log(name, SPEC, columns=COLUMNS.get(name))
    assert_clean(log)
    assert log.dropped == {}


def test_a_damaged_file_is_named(name, tmp_path):
    WRITERS[name](path := tmp_path / name, CLEAN)
    for content in b"", path.read_bytes()[:10], b"\1\2\0" * 99:
        path.write_bytes(content)
        with pytest.raises(mbrl.InputError, match=name):
            mbrl.read_log(name, SPEC, columns=COLUMNS.get(name))


@pytest.mark.parametrize(("limit", "value"), [("MOST_ROWS", 1000), ("MOST_BYTES", 20_000)])
def test_the_limits_hold_for_what_is_unpacked(name, tmp_path, monkeypatch, limit, value):
    WRITERS[name](tmp_path / name, pd.DataFrame(0.25, range(2000), CLEAN.columns))
    monkeypatch.setattr(sheet, limit, value)
    with pytest.raises(mbrl.InputError, match="past the limit"):
        mbrl.read_log(name, SPEC, columns=COLUMNS.get(name))


def test_a_text_that_parquet_stores_once_counts_every_time(tmp_path, monkeypatch):
    pd.DataFrame({"t": TIME, "theta": "1" * 2000, "torque": 0}).to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(sheet, "MOST_BYTES", 50_000)
    with pytest.raises(mbrl.InputError, match="past the limit"):
        mbrl.read_log(tmp_path / "a.parquet", SPEC)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("a.h5", b"\x89HDF\r\n\x1a\n\0\0", r"the format \.h5 isn't known.*\.mcap"),
        ("a.json", b'{"time": [0, 1]}', r"the format \.json isn't known"),
        ("a.mat.gz", gzip.compress(b"MATLAB", mtime=0), "unpack it"),
        ("a.mat", b"MATLAB 7.3".ljust(124) + b"\0\2IM", "'-v7'"),
    ],
)
def test_another_format_is_named_as_such(tmp_path, file, content, message):
    (tmp_path / file).write_bytes(content)
    with pytest.raises(mbrl.InputError, match=message):
        mbrl.read_log(tmp_path / file, SPEC)


@pytest.mark.parametrize(
    ("file", "module", "extra"),
    [
        ("a.ulg", "pyulog", "px4"),
        ("a.xlsx", "openpyxl", "tables"),
        ("a.parquet", "pyarrow.parquet", "tables"),
        ("a.bag", "rosbags.highlevel", "ros"),
        ("a.mcap", "mcap.records", "ros"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, file, module, extra):
    (tmp_path / file).touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"\[{extra}\]"):
        mbrl.read_log(tmp_path / file, SPEC)


def test_a_workbook_may_have_titles_units_dates_and_several_sheets(tmp_path):
    encoder = pd.DataFrame({"Time": pd.to_datetime(NANOSECONDS), "Theta": np.degrees(THETA)})
    command = pd.DataFrame({"Time": encoder.Time, "Torque": TORQUE})[::2]
    units = pd.DataFrame({"Time": ["-"], "Theta": ["deg"]})
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Notes": ["second run"]}).to_excel(book, sheet_name="About")
        pd.concat([units, encoder]).to_excel(book, sheet_name="In", startrow=2, index=False)
        book.sheets["In"]["A1"] = "Theta, as the\nencoder saw it"
        command.to_excel(book, sheet_name="Out", startcol=2, index=False)
    assert_clean(mbrl.read_log(path, SPEC))
    CLEAN.assign(theta=CLEAN.theta.astype(object).mask(TIME == 0.1, "#DIV/0!")).to_excel(path)
    with pytest.raises(mbrl.InputError, match="sheet 'Sheet1', row 4: '#DIV/0!'"):
        mbrl.read_log(path, SPEC)


def test_parquet_may_hold_lists_and_an_index_of_dates(tmp_path):
    frame = pd.DataFrame({"q": [[7, theta] for theta in THETA], "torque": TORQUE})
    frame.set_axis(pd.to_datetime(NANOSECONDS, utc=True)).to_parquet(tmp_path / "a.parquet")
    assert_clean(mbrl.read_log(tmp_path / "a.parquet", SPEC, columns={"theta": "q[1]"}))
    assert_clean(mbrl.read_log(frame, SPEC, time=False, columns={"theta": "q[1]"}))


SLOW = {"t": TIME[::2], "torque": TORQUE[::2]}


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"data": CLEAN.to_dict("list"), "gain": 3.0, "note": "run 2"}, {}),
        ({"encoder": {"t": TIME, "theta": THETA}, "command": SLOW}, {}),
        ({"data": CLEAN.to_numpy().T}, {"time": 0, "columns": {"theta": 1, "torque": "data[2]"}}),
        ({"time": TIME, "theta": THETA, **SLOW}, {"time": {"torque": "t"}}),
        (
            {"out": {"time": TIME, "signals": {"values": np.c_[THETA, TORQUE]}}},
            {"columns": {"theta": "out/signals/values[0]", "torque": "signals.values[1]"}},
        ),
    ],
)
def test_matlab_variables_may_be_structs_and_matrices(tmp_path, variables, options):
    scipy.io.savemat(tmp_path / "a.mat", variables)
    assert_clean(mbrl.read_log(tmp_path / "a.mat", SPEC, **options))


def test_a_variable_isnt_put_on_a_clock_of_another_length(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"time": TIME, "theta": THETA, **SLOW})
    with pytest.raises(mbrl.InputError, match=r"'torque' has 21 entries, not 41.*`time`"):
        mbrl.read_log(tmp_path / "a.mat", SPEC)
