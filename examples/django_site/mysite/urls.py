from django.contrib import admin
from django.urls import include, path
from shop import views

urlpatterns = [
    path("admin/", admin.site.urls),
    path("ontick/", include("ontick.django.urls")),
    path("orders/", views.place_order),
]
