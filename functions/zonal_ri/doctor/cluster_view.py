"""What the checks read from the cluster."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from zonal_ri.doctor.findings import Finding, failed, warning
from zonal_ri.doctor.install import Deployment, Install, deployments
from zonal_ri.doctor.readings import Deadline, NotReadError, Reading
from zonal_ri.errors import InputError
from zonal_ri.kube.objects import Objects
from zonal_ri.kube.state import ClusterState

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

T = TypeVar("T")

INSTALL_IT = "Install the chart, as docs/karpenter.md shows"
_IF_YOU_USE_KARPENTER = "If you use Karpenter"


class ClusterView:
    def __init__(
        self, name: str | None, kubeconfig: str | None, context: str | None, deadline: Deadline
    ) -> None:
        self.given_name = name
        self.deadline = deadline
        self._kubeconfig = kubeconfig
        self._context = context
        self.connection = Reading("the cluster", self._connect, deadline)
        self.install = self.reading("sync's Deployment", _find_install)
        self.objects: Reading[Objects] = self.reading(
            "Karpenter's objects", lambda kube: ClusterState(kube).objects()
        )

    def kube(self) -> "Kube":
        kube, _ = self.connection()
        return kube

    def reading(self, what: str, read: Callable[["Kube"], T]) -> Reading[T]:
        return Reading(what, lambda: read(self.kube()), self.deadline)

    def deployments(self, app: str, container: str) -> list[Deployment]:
        self.kube()
        return self.reading(f"the Deployment of {app}", lambda kube: deployments(kube, app, container))()

    def installed(self) -> Install:
        """Raises NotReadError if sync has no Deployment."""
        self.kube()
        if install := self.install():
            return install
        raise NotReadError("sync's Deployment", "the cluster has none", INSTALL_IT)

    def lacking(self, saw: str, fix: str) -> Finding:
        """Only a warning if nothing names this cluster: a user of the stack alone may have any kubeconfig."""
        is_meant = self.given_name or self._kubeconfig or self._context or self.install.if_known()
        return failed(saw, fix) if is_meant else warning(saw, fix)

    def _connect(self) -> tuple["Kube", str]:
        """With the server's version, which shows that it answers."""
        try:
            from zonal_ri.kube.client import Kube
        except ModuleNotFoundError as error:
            fix = f"{_IF_YOU_USE_KARPENTER}, add its extra, with pip install 'zonal-ri[karpenter]'"
            raise NotReadError("the cluster", f"{error.name} is not installed", fix) from error
        try:
            kube = Kube(self._kubeconfig, self._context)
        except InputError as error:
            fix = f"{_IF_YOU_USE_KARPENTER}, pass its cluster's --kubeconfig or --context"
            raise NotReadError("the cluster", str(error), fix) from error
        return kube, kube.version()


def _find_install(kube: "Kube") -> Install | None:
    found = [each for each in deployments(kube, "zonal-ri", "sync") if "sync" in each.words]
    return Install(found[0], found[1:]) if found else None
