"""Runs Feedline and the installed peers in turn on the same files and cores, and prints ratios."""

import argparse
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path

from benchmarks import jobs
from benchmarks.harness import Measure, MissingInput, Setup, images_per_second

OURS, MARK = "feedline", "result: "


def all_jobs():
    modules = (
        import_module(f"benchmarks.jobs.{m.name}") for m in pkgutil.iter_modules(jobs.__path__)
    )
    return {job.name: job for module in modules for job in module.JOBS}


def run_here(job, who, setup):
    try:
        if isinstance(job, Measure):
            return job.run(setup)
        return images_per_second(job.ours if who == OURS else job.peers[who], setup)
    except ModuleNotFoundError as error:
        return f"needs {error.name}"
    except MissingInput as error:
        return f"needs {error}"


def run_apart(job, who):
    extra = getattr(job, "environment", {}) if who == OURS else {}
    command = [sys.executable, "-m", "benchmarks", *sys.argv[1:], "--child", job.name, who]
    done = subprocess.run(command, env=os.environ | extra, capture_output=True, text=True)
    for line in done.stdout.splitlines():
        if line.startswith(MARK):
            return json.loads(line.removeprefix(MARK))
    return "failed: " + "\n".join(done.stderr.splitlines()[-12:])


def report(job, peer_patterns):
    ours = run_apart(job, OURS)
    if isinstance(ours, str):
        return print(f"{job.name}: {ours}", flush=True)
    print(f"{job.name}: {ours:,.0f} images/s", flush=True)
    for name in job.peers:
        if any(fnmatch(name, pattern) for pattern in peer_patterns):
            rate = run_apart(job, name)
            found = rate if isinstance(rate, str) else f"{rate:9,.0f}  {ours / rate:6.2f}x"
            print(f"    {name:28} {found}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?", help="a folder of JPEGs")
    parser.add_argument("jobs", nargs="*", default=["imagenet-*"], help="names or patterns")
    parser.add_argument("--peers", default="*", help="names or patterns, with commas between")
    parser.add_argument("--cityscapes", type=Path)
    parser.add_argument("--coco", type=Path)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "feedline-inputs"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=4, help="to time each loader for")
    parser.add_argument("--list", action="store_true", help="print the jobs' names")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    known = all_jobs()
    chosen = [job for name, job in known.items() if any(fnmatch(name, p) for p in args.jobs)]
    if args.list:
        print("\n".join(known))
    elif args.photos is None or not chosen:
        parser.error("give a folder of photos, and jobs that --list shows")
    elif args.child:
        inputs = {"cityscapes": args.cityscapes, "coco": args.coco}
        setup = Setup(args.photos, args.work, args.threads, args.seconds, **inputs)
        print(MARK + json.dumps(run_here(known[args.child[0]], args.child[1], setup)), flush=True)
    else:
        for job in chosen:
            report(job, args.peers.split(","))


if __name__ == "__main__":
    main()
