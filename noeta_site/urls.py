from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path

from noeta_site.signin import sign_in

urlpatterns = [
    path("admin/", admin.site.urls),
    path("login/", LoginView.as_view(), name="login"),
    path("login/<int:pk>/<str:token>/", sign_in, name="signin"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("", include("dispatch.urls")),
]
