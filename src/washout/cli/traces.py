"""`washout traces`: what a folder of agent logs holds."""

import argparse
from pathlib import Path


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "traces",
        help="count the calls, errors and recovery sites in agent logs",
        description="Count the tool calls, errors and recovery sites in agent logs, or show one site.",
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help="files, folders, globs or hub datasets")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print one JSON document")
    output.add_argument("--show", type=int, metavar="N", help="print the Nth recovery site, from 1")
    parser.set_defaults(handler=_traces)


def _traces(args: argparse.Namespace) -> None:
    from washout.errors import InputError
    from washout.params.traces import TracesParams
    from washout.traces.corpus import Corpus
    from washout.traces.display import site_text, summary_text
    from washout.traces.sites import find_sites

    if not all(args.paths):
        raise InputError("A PATH is empty. Name trace files or folders.")
    corpus = Corpus(TracesParams(paths=args.paths), Path(), full_paths=True)
    if args.show is None:
        for _ in corpus:
            pass
        print(corpus.report.model_dump_json(indent=2) if args.json else summary_text(corpus.report))
        return
    number = 0
    for number, site in enumerate((site for trace in corpus for site in find_sites(trace)), start=1):
        if number == args.show:
            print(site_text(site))
            return
    raise InputError(f"--show {args.show}: these traces have {number} recovery sites, numbered from 1.")
