"""The Dask cluster of the benchmarks and the tests."""


def local_cluster(n_workers=2, **options):
    """Worker processes of one thread each. They listen on loopback alone, with no dashboard."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # The scheduler serves its health page even so, by default on every interface.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **options,
    )
