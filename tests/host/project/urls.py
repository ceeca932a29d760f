from django.contrib import admin
from django.contrib.auth.views import LoginView
from django.http import JsonResponse
from django.urls import include, path
from rest_framework.decorators import api_view
from rest_framework.response import Response

import dispatch.admin
from dispatch.client import Client
from tests.host.project.models import Ticket

office = admin.AdminSite("office")
dispatch.admin.register(office)


@admin.register(Ticket, site=office)
class TicketAdmin(dispatch.admin.SubjectTasksMixin, admin.ModelAdmin):
    pass


def tickets(request):
    if request.method == "GET":
        return JsonResponse(list(Ticket.objects.values("id", "refunds", "receipts")), safe=False)
    ticket = Ticket.objects.create(customer=request.user)
    task_id = Client(request.user).start("desk", "Refund me.", subject=ticket)
    if "fail" in request.POST:
        raise RuntimeError("The view fails after it has started a task.")
    return JsonResponse({"task": task_id})


@api_view()
def open_to_all(request):
    return Response(f"Version {request.version}")


urlpatterns = [
    path("enter/", LoginView.as_view()),
    path("office/", office.urls),
    path("tickets/", tickets),
    path("open/", open_to_all),
    path("tools/agents/", include("dispatch.urls")),
]
