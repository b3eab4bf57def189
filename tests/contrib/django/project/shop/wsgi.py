from django.core.wsgi import get_wsgi_application
from django.db import connections

application = get_wsgi_application()

from shop.workflows import note  # noqa: E402

note.start("before the fork")
connections.close_all()
