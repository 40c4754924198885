from django.db import migrations, models

from ontick.django.tables import MigrateStore


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"),
                )
            ],
            options={
                "managed": False,
                "default_permissions": ("view", "change"),
                "base_manager_name": "objects",
            },
        ),
        MigrateStore(0, 2),
    )
