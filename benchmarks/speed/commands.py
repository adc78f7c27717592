"""Every command and its Python function, on a small and a large input."""

import itertools
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sparc_jax as sparc
import weights_port
from benchmarks.speed.comparison import Measurement, time_command

ONE_EPOCH = {"onepass": {"epochs": 1}, "iceberg": {"generator_epochs": 1, "scorer_epochs": 1}}


class CommandCase(NamedTuple):
    """A command with the arguments and options that both it and its Python function take."""

    name: str
    verb: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]


def build_cases(libraries: Path, directory: Path, models: Sequence[str]) -> list[CommandCase]:
    """Return the cases for each of the bundled `models`, and those without a model. Inputs go to `directory`."""
    source, output_path, mgf = (
        libraries / "source.tsv.gz",
        directory / "out" / "result",
        directory / "out" / "result.mgf",
    )
    ipb, aafc, riken = (libraries / name for name in ("ipb_halle", "aafc_mycotoxins", "riken_plants"))
    smiles = sorted({record.structure for record in sparc.read(source).records})

    def write_structures(count: int) -> Path:
        rows = (f"{smiles[i * len(smiles) // count]},{10 + count / 100} eV" for i in range(count))
        (path := directory / f"{count}.csv").write_text("\n".join(["smiles,energy", *rows]))
        return path

    def write_first_queries(count: int, library: Path) -> Path:
        blocks = (library / "queries.mgf").read_text().split("BEGIN IONS")
        (path := directory / f"{count}-{library.name}.mgf").write_text("BEGIN IONS".join(blocks[: count + 1]))
        return path

    def build_predict_case(name: str, queries: Path, **options: Any) -> CommandCase:
        return CommandCase(f"predict, {name}", "predict", (queries,), {"output": mgf, **options})

    ranked = {"candidates": riken / "candidates.tsv", "output": output_path}
    ordered = {"library": ipb / "library.mgf", "output": output_path, "orders": 4, "controls": 0}
    sizes = {"small": ipb / "library.mgf", "large": source}
    model_cases = [
        *(build_predict_case(f"frozen, {count}", write_structures(count)) for count in (1, 350, 3500)),
        *(
            build_predict_case(
                f"paper, {n}", write_first_queries(n, aafc), library=aafc / "library.mgf", preset="paper"
            )
            for n in (10, 100)
        ),
        build_predict_case("default", aafc / "queries.mgf", library=aafc / "library.mgf"),
        *(CommandCase(f"rank, {count}", "rank", (write_first_queries(count, riken),), ranked) for count in (40, 400)),
        *(CommandCase(f"orders, {count}", "orders", (write_first_queries(count, ipb),), ordered) for count in (2, 20)),
        *(
            CommandCase(f"specialize, {n}", "specialize", (), {"library": path, "output": output_path})
            for n, path in sizes.items()
        ),
        *(CommandCase(f"inspect, {n}", "inspect", (path,), {}) for n, path in sizes.items()),
        *(CommandCase(f"prepare, {n}", "prepare", (path,), {"output": output_path}) for n, path in sizes.items()),
    ]
    selected = []
    for model in models:
        selected += [
            CommandCase(f"{model}: {name}", *rest, options | {"model": model}) for name, *rest, options in model_cases
        ]
        epoch = {"output": output_path, "backbone": model, **ONE_EPOCH[model]}
        selected += [
            CommandCase(f"{model}: train, {lab.name}", "train", (lab / "library.mgf",), epoch) for lab in (ipb, riken)
        ]
    return [
        *selected,
        *(CommandCase(f"evaluate, {n}", "evaluate", (path, path), {}) for n, path in sizes.items()),
        *(_build_collect_case(library / "library.mgf", directory, mgf) for library in (aafc, riken)),
        CommandCase(
            "convert",
            "convert",
            weights_port.export(sparc.load_model("iceberg"), directory / "pair"),
            {"output": output_path},
        ),
        CommandCase("export", "export", ("iceberg",), {"output": output_path}),
    ]


def _build_collect_case(library: Path, directory: Path, output: Path) -> CommandCase:
    """Use a library's spectra as a run's scans, and its structures as the standards."""
    standards = directory / f"{library.parent.name}.smi"
    standards.write_text("\n".join(sorted({record.structure for record in sparc.read(library).records})))
    return CommandCase(
        f"collect, {library.parent.name}", "collect", (library,), {"standards": standards, "output": output}
    )


def call_api(case: CommandCase, cache: Path) -> None:
    """Run `case` through the Python API."""
    options = dict(case.options)
    match case.verb:
        case "convert":
            weights_port.convert(*case.arguments).save(options["output"])
        case "export":
            weights_port.export(sparc.load_model(*case.arguments), options["output"])
        case "evaluate":
            sparc.evaluate(*case.arguments).summary()
        case "train":
            output, backbone = options.pop("output"), options.pop("backbone")
            sparc.train_model(*case.arguments, output, sparc.Training(**options), backbone=backbone, cache_dir=cache)
        case "collect":
            sparc.collect(*case.arguments, **options)
        case "orders":
            sparc.orders(*case.arguments, count=options.pop("orders"), cache_dir=cache, **options)
        case verb:
            getattr(sparc, "predict_to_file" if verb == "predict" else verb)(
                *case.arguments, cache_dir=cache, **options
            )


def time_cli_cases(selected: list[CommandCase], directory: Path) -> Iterator[tuple[str, Measurement]]:
    """Time each case with an empty cache, and then with the cache that the first run filled."""
    for index, case in enumerate(selected):
        flags = itertools.chain(*((f"--{key.replace('_', '-')}", value) for key, value in case.options.items()))
        arguments = case.verb, *case.arguments, *flags
        for state in ("cold", "warm"):
            shutil.rmtree(directory / "out", ignore_errors=True)
            yield f"{case.name}, command, {state}", time_command(*arguments, cache=directory / f"cache-{index}")


def time_api_cases(selected: list[CommandCase], directory: Path) -> Iterator[tuple[str, Measurement]]:
    """Time each case in this process, with the command's compiled programs and no other cache."""
    import jax

    for index in range(len(selected)):
        for programs in directory.glob(f"cache-{index}/*/compiled"):
            shutil.copytree(programs, directory / "compiled", dirs_exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(directory / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    for model in ONE_EPOCH:
        sparc.predict(["CCCO"], model=model, cache_dir=directory / "api")  # imports everything
    for index, case in enumerate(selected):
        shutil.rmtree(directory / "out", ignore_errors=True)
        start_time = time.perf_counter()
        call_api(case, directory / f"api-{index}")
        yield f"{case.name}, API", {"seconds": time.perf_counter() - start_time}
