"""The app that the tests' workers serve."""

import dbos_pg as dbos

app = dbos.DBOS("shop", lease=4)
app.queue("jobs")


@dbos.transaction
def store(connection, tenant: int, item: str) -> int:
    connection.execute("insert into orders values (%s, %s)", [tenant, item])
    return connection.info.port


@app.workflow
def order(tenant: int, item: str) -> int:
    return store(tenant, item)


@app.workflow
def approval(tenant: int) -> int:
    dbos.set_event("state", "waiting")
    request = dbos.recv_request(timeout=None)
    request.reply("heard")
    return order(tenant, request.value)


@app.workflow
def tick(at, context) -> None:
    pass


app.schedule("ticks", tick, "* * * * * *")
