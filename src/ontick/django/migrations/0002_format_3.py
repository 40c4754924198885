from django.db import migrations

from ontick.django.tables import MigrateStore


class Migration(migrations.Migration):
    dependencies = (("ontick", "0001_initial"),)

    operations = (MigrateStore(2, 3),)
