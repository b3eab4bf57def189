from django.tasks import task

from shop.models import Note


@task
def add(a, b=0):
    return {"sum": a + b}


@task
def same(value):
    return value


@task(queue_name="serial")
def record(text):
    Note.objects.create(text=text)


@task
async def count_notes():
    return await Note.objects.acount()


@task
def fail(kind):
    if kind == "unserializable":
        return object()
    raise {"lookup": LookupError, "exit": SystemExit}[kind]("sold out")


@task(takes_context=True)
def describe(context):
    return [context.attempt, context.task_result.id, context.task_result.status]


@task
def chain():
    return add.enqueue(1, 2).id


def unnamed():
    pass


renamed = task(unnamed)
