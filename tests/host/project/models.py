import uuid

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.models import PermissionsMixin
from django.db import models


class Member(AbstractBaseUser, PermissionsMixin):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.EmailField(unique=True)
    is_staff = models.BooleanField(default=False)

    USERNAME_FIELD = "email"
    objects = BaseUserManager()


class Ticket(models.Model):
    customer = models.ForeignKey(Member, models.CASCADE)
    refunds = models.IntegerField(default=0)
    receipts = models.IntegerField(default=0)

    def __str__(self):
        return f"Ticket {self.pk}"
