"""A Django site of one page, for gunicorn."""

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.template import Context, Engine
from django.urls import path

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="none")
ROWS = "{% for it in orders %}<p>{{ it.name|title }}: {{ it.total|floatformat:2 }}{% endfor %}"
PAGE = Engine().from_string(ROWS)


def orders(request):
    rows = [{"name": f"order <{number}>", "total": number * 1.37} for number in range(100)]
    return HttpResponse(PAGE.render(Context({"orders": rows})))


urlpatterns = [path("", orders)]
application = get_wsgi_application()
