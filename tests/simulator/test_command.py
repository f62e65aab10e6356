import csv

import pytest
from click.testing import CliRunner

from hami_operator.cli.main import main

NODES = """\
sn,cpu_milli,memory_mib,gpu,model
small,8000,32768,1,T4
large,64000,262144,2,A100
"""
PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec
pair,4000,8192,2,1000,
half,1000,1024,1,500,T4|A10
choosy,1000,1024,1,500,A10
other-half,1000,1024,1,500,
helper,32000,1024,0,0,
late,1000,1024,1,50,
"""
PLACEMENTS = """\
name,node,gpus
pair,large,0 1
half,small,0
choosy,,
other-half,small,0
helper,large,
late,,
"""


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*options, nodes=NODES, pods=PODS):
        for name, content in (("nodes.csv", nodes), ("pods.csv", pods)):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        files = ["--nodes", "nodes.csv", "--pods", "pods.csv"]
        return CliRunner().invoke(main, ["simulate", *files, *options], catch_exceptions=False)

    return run


@pytest.mark.parametrize("policy", ["least-waste", "binpack", "spread", "best-fit", " FGD"])
def test_pods_arrive_once_each_in_file_order(simulate, tmp_path, policy):
    result = simulate("--policy", policy, "--placements", "out.csv")
    assert (tmp_path / "out.csv").read_text() == PLACEMENTS
    assert "6 pods ask for 118.3% of 3 GPUs on 2 nodes." in result.stdout
    assert result.stdout.split()[-3:] == ["100.00%", "3/5", "1/1"]


def test_a_seed_gives_the_same_run_again_and_another_seed_does_not(simulate, tmp_path):
    def rows(*options):
        simulate(*options, "--placements", "out.csv")
        return list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))

    first = rows("--load", "3", "--seed", "1")
    assert len({name for name, _, _ in first}) == len(first) > 7
    assert rows("--load", "300%", "--seed", "1") == first != rows("--load", "3", "--seed", "2")


def test_policies_are_compared_in_one_table_and_one_plot(simulate, tmp_path):
    result = simulate("--policy", "fgd,least-waste", "--spread-gpuless", "--plot", "plot.svg")
    assert [line.split()[0] for line in result.stdout.splitlines()[-2:]] == ["fgd", "least-waste"]
    assert all(name in (tmp_path / "plot.svg").read_text() for name in ("fgd", "least-waste"))


def header_of(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


SAVED = {
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "header case": header_of(lambda header: header.title().replace("_", " ")),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,,,\n"),
    "title": lambda text: "sep=;\nOur cluster, in May\n" + text.replace(",", ";"),
    "quotes": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "empty columns": lambda text: text.replace("\n", ",,\n"),
    "decimal zeros": lambda text: text.replace("000,", "000.0,"),
    "scientific": lambda text: text.replace("64000", "6.4000E+04").replace("32000", "32e3"),
    "scientific in German": lambda text: text.replace(",", ";").replace("64000", "6,40E+04"),
    "spaced thousands": lambda text: text.replace("000,", "\u202f000,"),
    "model case": lambda text: text.replace("T4|", "t4 | "),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_csv_as_people_save_it_gives_the_same_result(simulate, tmp_path, saved):
    simulate("--placements", "out.csv", nodes=saved(NODES), pods=saved(PODS))
    assert (tmp_path / "out.csv").read_text() == PLACEMENTS


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"nodes": PODS}, "nodes.csv has no column sn, gpu, model"),
        ({"pods": ""}, "pods.csv has no column name"),
        ({"pods": PODS.splitlines()[0]}, "pods.csv lists no pods"),
        ({"pods": PODS.encode("utf-16")}, "pods.csv is not UTF-8"),
        ({"pods": PODS.replace("4000", "4.000")}, "pods.csv, line 2: cpu_milli is '4.000'"),
        ({"pods": PODS.replace("4000", "4.0005E+03")}, "line 2: cpu_milli is '4.0005E+03'"),
        ({"pods": PODS.replace("4000", "-4000")}, "line 2: cpu_milli is '-4000'"),
        ({"pods": PODS.replace("1,50,", "1,0.05,")}, "line 7: gpu_milli is '0.05'"),
        ({"pods": PODS.replace("2,1000", "2,2000")}, "whole number from 1 to 1000"),
        ({"pods": PODS.replace("T4|A10", "T4,A10")}, "line 3 has 7 cells for 6 columns"),
        ({"pods": PODS.replace("T4|A10", '"T4')}, "cannot read pods.csv"),
        ({"pods": PODS.replace("gpu_spec", "Name")}, "column name twice"),
        ({"nodes": NODES + "Total,72000,294912,3,"}, "line 4 looks like a row of totals"),
        ({"nodes": NODES.replace("large", "small")}, "line 3: node 'small' is listed twice"),
        ({"nodes": NODES.replace(",2,", ",2000,")}, "gpu is '2000'; write a whole number from 0"),
        ({"nodes": NODES.splitlines()[0] + "\nplain,1,1,0,"}, "lists no node with a GPU"),
    ],
)
def test_a_faulty_csv_is_refused_with_its_cause(simulate, files, message):
    result = simulate(**files)
    assert result.exit_code == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--policy leastwaste", "did you mean least-waste"),
        ("--load 130", "as in 1.3 or 130%"),
        ("--load nan", "as in 1.3 or 130%"),
        ("--policy fgd,binpack --placements out.csv", "name only one"),
        ("--placements pods.csv", "would be overwritten"),
        ("--placements nowhere/out.csv", "there is no folder nowhere"),
        ("--plot plot.doc", "end it in .png"),
    ],
)
def test_a_faulty_option_is_refused_before_the_run(simulate, options, message):
    result = simulate(*options.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_load_too_small_for_any_pod_is_refused(simulate):
    result = simulate("--load", "0.01", pods="\n".join(PODS.splitlines()[:2]))
    assert result.exit_code == 1
    assert "raise it" in result.stderr
