from django.urls import include, path

app_name = "noeta"
urlpatterns = [path("api/", include("dispatch.api.urls")), path("", include("dispatch.web.urls"))]
