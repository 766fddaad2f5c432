import sqlite3

import pytest

from hyperloom.agents.kernel.intake import read_profile
from hyperloom.errors import InputError

BEGIN = 1_700_000_000_000_000_001
NORM = "void norm<float, 4>(float*, int)"
DISPATCHES = [(NORM, 0, 30_001), ("gate.kd", 31_000, 51_000), (NORM, 52_000, 82_000)]
COSTS = {NORM: (2, 60.001), "gate": (1, 20)}
CSV = '"Kind","Agent_Id","Queue_Id","Kernel_Name","Start_Timestamp","End_Timestamp"\n' + "".join(
    f'"KERNEL_DISPATCH","Agent 2",1,"{name}",{BEGIN + start},{BEGIN + end}\n'
    for name, start, end in DISPATCHES
)


def costs(profile):
    return {kernel.name: (kernel.calls, kernel.time_us) for kernel in profile.kernels}


def database(path):
    with sqlite3.connect(path) as connection:
        connection.executescript("""
            CREATE TABLE rocpd_info_kernel_symbol (id, guid, kernel_name, display_name);
            CREATE TABLE dispatches_1 (guid, agent_id, queue_id, kernel_id, start, "end");
            CREATE VIEW rocpd_kernel_dispatch AS SELECT * FROM dispatches_1;
            INSERT INTO rocpd_info_kernel_symbol VALUES (0, 'another process', 'x', 'x');
        """)
        for number, (name, start, end) in enumerate(DISPATCHES):
            connection.execute(
                "INSERT INTO rocpd_info_kernel_symbol VALUES (?, 'g', '_Z', ?)", (number, name)
            )
            connection.execute(
                "INSERT INTO dispatches_1 VALUES ('g', 2, 1, ?, ?, ?)", (number, BEGIN + start, BEGIN + end)
            )
    connection.close()
    return path


@pytest.mark.parametrize(
    "saved",
    [
        CSV.encode(),
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        ("\n" + CSV.replace("\n", "\n\n")).encode("utf-16"),
        CSV.replace(", ", "@").replace(",", ";").replace("@", ", ").encode(),
        f"sep=,\nDecode step,,\n\n{CSV}Total,,,,{3 * BEGIN},{4 * BEGIN}\n".encode(),
        CSV.replace("2\n", "2.0\n").encode(),
    ],
)
def test_the_csv_however_it_was_saved(write, saved):
    profile = read_profile(write("trace", saved))
    assert (costs(profile), profile.vendor, profile.warnings) == (COSTS, "amd", ())


def test_a_cut_row_is_named_and_rounded_times_are_refused(write):
    profile = read_profile(write("a.csv", CSV + '"KERNEL_DISPATCH","Agent 2",1,"gate"'))
    assert costs(profile) == COSTS
    assert "line 5 is cut short" in profile.warnings[0]
    with pytest.raises(InputError, match="spreadsheet"):
        read_profile(write("b.csv", CSV.replace("17000000000000", "1.7E+")))


def test_a_total_and_a_row_without_a_name_are_no_kernels(write):
    rows = f'Title\nName,Calls,TotalDurationNs\n"{NORM}",2,60001\ngate,1,20000\nTotal,3,80001\n,3,80001\n'
    profile = read_profile(write("a.csv", rows))
    assert costs(profile) == COSTS
    assert profile.warnings == ("Skipped 1 damaged row of a.csv: line 6 names no kernel.",)


def test_the_database_and_one_that_is_not_rocprofs(tmp_path):
    assert costs(read_profile(database(tmp_path / "a?b#1.db"))) == COSTS
    sqlite3.connect(tmp_path / "other.db").execute("CREATE TABLE t (a)").connection.close()
    with pytest.raises(InputError, match="not rocprofv3's"):
        read_profile(tmp_path / "other.db")


def test_a_run_in_several_formats_counts_once_with_its_copies(write, tmp_path):
    database(write("host/7_kernel_trace.csv", CSV).with_name("7_results.db"))
    write("host/7_memory_copy_trace.csv", "Kind,Start_Timestamp,End_Timestamp\nMEMORY_COPY,0,19999\n")
    statistics = write(
        "host/7_kernel_stats.csv", f'Name,Calls,TotalDurationNs\n"{NORM}",2,60001\ngate,1,20000\n'
    )
    profile = read_profile(tmp_path)
    assert costs(profile) == costs(read_profile(statistics)) == COSTS
    assert profile.kernels[1].share == pytest.approx(0.2)
