from django.contrib.auth.models import Permission

from tests.host.project.models import Member


def add_people():
    """A customer, and a manager who approves refunds and may audit. Their password is "pw"."""
    people = {"ann": ["start_task"], "max": ["change_ticket", "audit_task"]}
    for name, codenames in people.items():
        member = Member(email=f"{name}@example.com", is_staff=name == "max")
        member.set_password("pw")
        member.save()
        member.user_permissions.set(Permission.objects.filter(codename__in=codenames))
