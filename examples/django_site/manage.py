"""A shop whose receipts and clean-up are run by ontick. docs/django.md explains it.

pip install ".[django,dashboard]" gunicorn
cd examples/django_site
python manage.py migrate
python manage.py createsuperuser
gunicorn -c python:ontick.django.gunicorn --workers 2 mysite.wsgi
curl -d email=ada@example.com localhost:8000/orders/

The dashboard is then at http://localhost:8000/ontick/.
"""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
    execute_from_command_line(sys.argv)
