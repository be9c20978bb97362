"""Scripts for the `qsub` of OpenPBS and PBS Professional."""

from __future__ import annotations

from pycoll._tools.job.job import ALL_CORES, Job, render

_UNBOUND = [
    "# Open MPI would bind all the threads of a rank to one core.",
    "export OMPI_MCA_hwloc_base_binding_policy=none",
]


def script(job: Job) -> str:
    if job.vcoordfile is not None:
        raise ValueError("--vcoordfile is for Fugaku and Slurm. Under PBS, use a rankfile.")
    nodes, ranks, threads = job.node_count("PBS"), job.ranks_per_node, job.threads or 1
    if threads == ALL_CORES:
        chunk, place = f"ncpus={ranks}:mpiprocs={ranks}", "scatter:exclhost"
        cores = f"$(($(getconf _NPROCESSORS_ONLN) / {ranks}))"
    else:
        chunk, place = f"ncpus={ranks * threads}:mpiprocs={ranks}:ompthreads={threads}", "scatter"
        cores = str(threads)
    options = [
        ("-N", job.name),
        ("-l", f"select={nodes}:{chunk}"),
        ("-l", f"place={place}"),
        ("-l", f"walltime={job.clock}"),
        ("-j", "oe"),
        ("-A", job.account),
        ("-q", job.queue),
    ]
    return render(
        job,
        [f"#PBS {flag} {value}" for flag, value in options if value],
        ["mpiexec", "-n", str(nodes * ranks)],
        threads=cores,
        submitted_from='"$PBS_O_WORKDIR"',
        before_setup=_UNBOUND if threads != 1 else (),
    )
