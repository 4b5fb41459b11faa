"""`unsupervised name`."""

import click


# A name may begin with a dash.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("store")
@click.argument("cluster", type=int)
@click.argument("new_name", metavar="NAME")
def name(store: str, cluster: int, new_name: str) -> None:
    """Give a cluster a name that stays with its id. "" brings back the automatic one."""
    from unsupervised_core.clustering.names.rename import set_name
    from unsupervised_core.store.files import Files
    from unsupervised_flows.summary import inert

    files = Files.at(store)
    for file in set_name(files, cluster, new_name).tables["clusters"]:
        for row in files.read_table(file, ["cluster", "name"]).to_pylist():
            if row["cluster"] == cluster:
                click.echo(f'Cluster {cluster} is now "{inert(row["name"])}".')
