"""Every kind of form and network that a file may hold, told apart by its tag."""

from typing import Annotated

from pydantic import Field

from feynkac.model.box_forms import AnchoredForm, FreeForm, OutputForm, PaperForm
from feynkac.model.local_form import LocalForm
from feynkac.model.restarted_form import RestartedForm
from feynkac.model.several_form import SeveralForm
from feynkac.model.smile_form import SmileForm
from feynkac.networks.multilevel import Multilevel
from feynkac.networks.pooled import Pooled

AnyForm = Annotated[
    LocalForm | AnchoredForm | FreeForm | OutputForm | PaperForm | RestartedForm | SeveralForm | SmileForm,
    Field(discriminator="kind"),
]
AnyNetwork = Annotated[Pooled | Multilevel, Field(discriminator="kind")]
