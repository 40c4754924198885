from django.contrib import admin
from django.contrib.staticfiles.views import serve
from django.urls import include, path
from shop import views

urlpatterns = [
    path("admin/", admin.site.urls),
    path("ontick/", include("ontick.django.urls")),
    path("orders/", views.place_order),
    # The login page's style sheets. A real site has its web server serve them.
    path("static/<path:path>", serve, {"insecure": True}),
]
