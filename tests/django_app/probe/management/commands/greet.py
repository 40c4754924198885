from django.core.management import BaseCommand


class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("name")
        parser.add_argument("--code", type=int)

    def handle(self, name, code, **options):
        self.stdout.write(f"Hello, {name}")
        raise SystemExit(code)
