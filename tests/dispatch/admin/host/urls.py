from django.contrib import admin
from django.urls import path

from dispatch.admin import SubjectTasksMixin, register
from tests.dispatch.admin.host.models import Person

office = admin.AdminSite("office")
register(office)


@admin.register(Person, site=office)
class PersonAdmin(SubjectTasksMixin, admin.ModelAdmin):
    pass


urlpatterns = [path("admin/", admin.site.urls), path("back/office/", office.urls)]
