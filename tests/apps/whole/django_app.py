"""Django on django-mongodb-backend: migrate, auth, sessions, the admin, the ORM and the cache. Each run is a new round."""

import io
import os
import sys
import tempfile
import textwrap
from urllib.parse import urlparse

from lib import done, eq, step, uri

home = tempfile.TemporaryDirectory()
sys.path.insert(0, home.name)
for package in ["shop", "mig", "mig/admin", "mig/auth", "mig/contenttypes", "mig/shop"]:
    os.mkdir(f"{home.name}/{package}")
    open(f"{home.name}/{package}/__init__.py", "w").close()


def write(path, text):
    with open(f"{home.name}/{path}", "w") as f:
        f.write(textwrap.dedent(text))


write(
    "configs.py",
    """
    from django.contrib.admin.apps import AdminConfig
    from django.contrib.auth.apps import AuthConfig
    from django.contrib.contenttypes.apps import ContentTypesConfig
    class Admin(AdminConfig): default_auto_field = "django_mongodb_backend.fields.ObjectIdAutoField"
    class Auth(AuthConfig): default_auto_field = Admin.default_auto_field
    class Types(ContentTypesConfig): default_auto_field = Admin.default_auto_field
""",
)
write(
    "shop/models.py",
    """
    from django.db import models
    class Round(models.Model): pass
    class Author(models.Model):
        round = models.IntegerField()
        name = models.CharField(max_length=50, unique=True)
    class Tag(models.Model):
        name = models.CharField(max_length=50)
    class Book(models.Model):
        round = models.IntegerField(db_index=True)
        title = models.CharField(max_length=50)
        price = models.DecimalField(max_digits=8, decimal_places=2)
        day = models.DateField()
        author = models.ForeignKey(Author, models.CASCADE)
        tags = models.ManyToManyField(Tag, blank=True)
        class Meta: unique_together = [("author", "title")]
""",
)
write(
    "urls.py",
    """
    from django.contrib import admin
    from django.urls import path
    from shop.models import Book
    admin.site.register(Book, list_display=["title", "author"], list_filter=["round"], search_fields=["title", "author__name"], date_hierarchy="day")
    urlpatterns = [path("admin/", admin.site.urls)]
""",
)
import django
from django.conf import settings

settings.configure(
    SECRET_KEY="s",
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF="urls",
    STATIC_URL="/static/",
    USE_TZ=True,
    DATABASES={"default": {"ENGINE": "django_mongodb_backend", "HOST": uri, "NAME": urlparse(uri).path[1:]}},
    DEFAULT_AUTO_FIELD="django_mongodb_backend.fields.ObjectIdAutoField",
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    INSTALLED_APPS=[
        "django_mongodb_backend",
        "configs.Admin",
        "configs.Auth",
        "configs.Types",
        "django.contrib.sessions",
        "django.contrib.messages",
        "shop",
    ],
    MIGRATION_MODULES={a: f"mig.{a}" for a in ["admin", "auth", "contenttypes", "shop"]},
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {
                "context_processors": [
                    "django.template.context_processors.request",
                    "django.contrib.auth.context_processors.auth",
                    "django.contrib.messages.context_processors.messages",
                ]
            },
        }
    ],
)
django.setup()
import datetime
import decimal

from django.contrib.auth.models import Group, Permission, User
from django.core.management import call_command
from django.db import IntegrityError, connection
from django.db.models import Count, Exists, F, OuterRef, Q, Sum
from django.db.models.functions import TruncMonth
from django.test import Client
from django_mongodb_backend import transaction
from shop.models import Author, Book, Round, Tag


@step
def migrate():
    call_command("makemigrations", verbosity=0)
    call_command("migrate", verbosity=0)
    eq(Permission.objects.count(), 40)


n = Round.objects.count()
Round.objects.create()
books = Book.objects.filter(round=n)


@step
def earlier_rounds():
    for r in range(n):
        assert Client().login(username=f"root{r}", password="pw")
        eq(Book.objects.filter(author__name=f"a{r}-0").count(), 20)


@step
def auth():
    User.objects.create_superuser(f"root{n}", password="pw")
    user, group = User.objects.create_user(f"ed{n}", password="pw"), Group.objects.create(name=f"g{n}")
    group.permissions.set(Permission.objects.filter(codename__endswith="_book"))
    user.groups.add(group)
    assert User.objects.get(pk=user.pk).has_perm("shop.add_book") and not user.has_perm("shop.add_tag")
    try:
        User.objects.create_user(f"ed{n}")
        assert False
    except IntegrityError:
        pass


@step
def orm():
    authors = [Author.objects.create(round=n, name=f"a{n}-{i}") for i in range(4)]
    Book.objects.bulk_create(
        Book(
            round=n,
            title=f"b{i:02}",
            price=decimal.Decimal("1.10") * i,
            day=datetime.date(2026, i % 2 + 1, 1),
            author=authors[i % 3],
        )
        for i in range(60)
    )
    books.get(title="b00").tags.set([Tag.objects.create(name=f"t{n}-{i}") for i in range(3)])
    eq(books.aggregate(s=Sum("price"))["s"], decimal.Decimal("1947.00"))
    eq(
        list(
            Author.objects.filter(round=n)
            .annotate(c=Count("book"))
            .order_by("name")
            .values_list("c", flat=True)
        ),
        [20, 20, 20, 0],
    )
    eq(
        Author.objects.filter(~Exists(Book.objects.filter(author=OuterRef("pk"))), round=n).get().name,
        f"a{n}-3",
    )
    eq(
        [b.title for b in books.filter(Q(tags__name=f"t{n}-1") | Q(title__iendswith="59")).order_by("title")],
        ["b00", "b59"],
    )
    eq(
        [
            m["c"]
            for m in books.annotate(m=TruncMonth("day")).values("m").annotate(c=Count("id")).order_by("m")
        ],
        [30, 30],
    )
    eq(books.update(price=F("price") + 1), 60)
    eq(books.select_related("author").order_by("-price").first().author.name, f"a{n}-2")


@step
def unordered_queryset_is_in_creation_order():
    eq([b.title for b in books[:4]], ["b00", "b01", "b02", "b03"])


@step
def admin():
    c = Client()
    eq(c.post("/admin/login/?next=/admin/", {"username": f"root{n}", "password": "pw"}).status_code, 302)
    eq(c.get(f"/admin/shop/book/?q=b1&round={n}").context_data["cl"].result_count, 10)
    a = Author.objects.get(name=f"a{n}-3")
    eq(
        c.post(
            "/admin/shop/book/add/",
            {"round": n, "title": "new", "price": "1", "day": "2026-03-01", "author": a.pk},
        ).status_code,
        302,
    )
    assert b"Book object" in c.get("/admin/").content
    eq(c.post(f"/admin/shop/book/{books.get(title='new').pk}/delete/", {"post": "yes"}).status_code, 302)
    eq(c.get("/admin/auth/user/").status_code, 200)


@step
def atomic_rolls_back():
    try:
        with transaction.atomic():
            Author.objects.create(round=n, name=f"undone{n}")
            raise KeyError
    except KeyError:
        pass
    eq(Author.objects.filter(name=f"undone{n}").count(), 0)


@step
def atomic_import_of_40_books():
    with transaction.atomic():
        a = Author.objects.create(round=-1, name=f"import{n}")
        Book.objects.bulk_create(
            Book(round=-1, title=str(i), price=1, day=datetime.date(2026, 1, 1), author=a) for i in range(40)
        )


@step
def cascade():
    eq(Author.objects.get(name=f"a{n}-2").delete()[0], 21)


@step
def schema_change():
    from django.db import models

    field = models.CharField(max_length=5, default="x", db_index=True)
    field.set_attributes_from_name("extra")
    field.model = Book
    with connection.schema_editor() as e:
        e.add_field(Book, field)
    with connection.schema_editor() as e:
        e.remove_field(Book, field)


@step
def dumpdata():
    out = io.StringIO()
    call_command("dumpdata", "shop.author", stdout=out)
    assert f"a{n}-0" in out.getvalue()


done()
