"""Nothing imports this while Django starts."""

from django.tasks import task


@task
def double(number):
    return 2 * number
