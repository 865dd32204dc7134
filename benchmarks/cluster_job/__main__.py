"""A whole job on a scheduler, two workers and S3: python -m benchmarks.cluster_job [PART ...]

The client, the scheduler, each worker and the S3 server are processes of their own, on loopback.
"""

import argparse
import warnings

from benchmarks.cluster_job import columns, downloads, scaling_model, shares, sizes
from benchmarks.cluster_job.services import s3_server
from benchmarks.clusters import cluster
from daskem.errors import InputWarning

PARTS = {
    "downloads": downloads,
    "shares": shares,
    "sizes": sizes,
    "model": scaling_model,
    "columns": columns,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    names = parser.parse_args().parts or PARTS
    warnings.simplefilter("ignore", InputWarning)  # of the columns that a job leaves out
    with s3_server() as traffic, cluster(2) as client:
        for name in names:
            print(f"\n## {PARTS[name].__doc__.splitlines()[0]}")
            PARTS[name].report(client, traffic)


if __name__ == "__main__":
    main()
