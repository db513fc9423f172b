"""How seldom Slurm's controller is asked. tests/cluster asks the real one."""

import json
import os

import pytest

from cudabuild._batch.cluster import survey_cluster
from cudabuild._batch.controller import _claim
from cudabuild._core.errors import UserError
from cudabuild._core.storage import Storage

from support.tools import write

SINFO = '#!/bin/sh\ncd "${0%/*}"; echo >>asked; exec cat listing\n'


class Site:
    def __init__(self, folder):
        self.folder = folder
        write(folder / "sinfo", SINFO, executable=True)
        write(folder / "slurm.conf", "ClusterName=one\nSlurmctldHost=a\n")
        self.offer("old")

    def offer(self, partition):
        write(self.folder / "listing", f"{partition}*|gpu:a100:4|(null)|64|1000|1:00:00\n")

    def partitions(self, wanted=""):
        environ = {
            "PATH": f"{self.folder}:/usr/bin:/bin",
            "SLURM_CONF": f"{self.folder}/slurm.conf",
        }
        cluster = survey_cluster(environ, Storage(self.folder, self.folder))
        return [node.partition for node in cluster.in_partition(wanted)]

    def let_pass(self, seconds):
        (self.kept,) = self.folder.glob("facts-v1/cluster-*")
        answer = json.loads(self.kept.read_text())
        self.kept.write_text(json.dumps({**answer, "asked_at": answer["asked_at"] - seconds}))

    @property
    def questions(self):
        return len((self.folder / "asked").read_text())


def test_the_facts_last_a_day_and_outlast_a_silent_controller(tmp_path):
    site = Site(tmp_path)
    site.partitions()
    site.offer("new")
    site.let_pass(23 * 3600)
    assert site.partitions() == ["old"] and site.questions == 1
    site.let_pass(2 * 3600)
    assert site.partitions() == ["new"] and site.questions == 2
    site.let_pass(25 * 3600)
    (tmp_path / "listing").unlink()
    assert site.partitions() == site.partitions() == ["new"] and site.questions == 3


def test_a_new_partition_or_another_cluster_is_asked_about(tmp_path):
    site = Site(tmp_path)
    with pytest.raises(UserError, match="no partition new"):
        site.partitions("new")
    site.offer("new")
    site.let_pass(100)
    assert site.partitions("new") == ["new"] and site.questions == 2
    site.offer("other")
    write(tmp_path / "slurm.conf", "ClusterName=two\nSlurmctldHost=b\n")
    assert site.partitions() == ["other"]


def test_a_killed_asker_and_damaged_facts_hold_nobody_up(tmp_path):
    site = Site(tmp_path)
    site.partitions()
    site.let_pass(0)
    site.kept.write_text("[" * 100_000)
    site.kept.with_suffix(".asking").symlink_to(f"99999999@{os.uname().nodename}")
    assert site.partitions() == ["old"] and site.questions == 2


def test_a_file_in_place_of_the_folder_of_facts_is_nobodys_claim(tmp_path):
    (tmp_path / "facts-v1").touch()
    assert _claim(tmp_path / "facts-v1/cluster.asking")
