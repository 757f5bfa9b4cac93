"""Kombu's MongoDB transport, and Celery with MongoDB as both broker and result backend."""

from celery import Celery, chain, group
from celery.contrib.testing.worker import start_worker
from kombu import Connection, Exchange, Queue
from lib import done, eq, step, uri


@step
def queue_is_first_in_first_out():
    with Connection(uri) as c, c.SimpleQueue("fifo") as q:
        for i in range(20):
            q.put({"i": i})
        eq(q.qsize(), 20)
        got = []
        for _ in range(20):
            m = q.get(timeout=10)
            got.append(m.payload["i"])
            m.ack()
        eq(got, list(range(20)))


@step
def fanout():
    with Connection(uri) as c:
        x, got = Exchange("news", "fanout"), []
        with c.Consumer([Queue("reader", x)], callbacks=[lambda body, m: got.append(body)], no_ack=True):
            c.Producer().publish("hello", exchange=x)
            c.drain_events(timeout=10)
        eq(got, ["hello"])


app = Celery(broker=uri, backend=uri)
app.conf.update(
    broker_transport_options={"polling_interval": 0.05},
    broker_connection_max_retries=1,
    worker_hijack_root_logger=False,
)


@app.task(name="add")
def add(a, b):
    return a + b


@step
def celery_tasks():
    first = add.delay(1, 2)
    with start_worker(app, perform_ping_check=False, shutdown_timeout=15):
        eq(first.get(timeout=15), 3)
        eq(chain(add.s(1, 1), add.s(5))().get(timeout=15), 7)
        eq(group(add.s(i, i) for i in range(5))().get(timeout=15), [0, 2, 4, 6, 8])


done()
