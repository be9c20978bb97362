"""Scripts for the `qsub` of OpenPBS and PBS Professional."""

from __future__ import annotations

from pycoll._tools.job.job import Job, render


def script(job: Job) -> str:
    nodes, ranks, threads = job.node_count("PBS"), job.ranks_per_node, job.threads or 1
    options = [
        ("-N", job.name),
        ("-l", f"select={nodes}:ncpus={ranks * threads}:mpiprocs={ranks}:ompthreads={threads}"),
        ("-l", "place=scatter"),
        ("-l", f"walltime={job.clock}"),
        ("-j", "oe"),
        ("-A", job.account),
        ("-q", job.queue),
    ]
    preamble = ['cd "$PBS_O_WORKDIR" || exit']
    if threads > 1:
        preamble += [
            "# Open MPI would bind all the threads of a rank to one core.",
            "export OMPI_MCA_hwloc_base_binding_policy=none",
        ]
    directives = [f"#PBS {flag} {value}" for flag, value in options if value]
    return render(job, directives, preamble, ["mpiexec", "-n", str(nodes * ranks)])
