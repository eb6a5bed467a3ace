"""The settings of one RIS."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

# A name, or up to three components between carets: EAST^1.2.3^ISO. No other HL7 delimiter is allowed.
_PART = r"[^|^~&\\\x00-\x1f\x7f]*"
ThreeParts = Annotated[str, Field(min_length=1, max_length=180, pattern=rf"^{_PART}(\^{_PART}){{0,2}}$")]


class RisSettings(BaseModel):
    """A RIS that gets each draft as an HL7 ORU^R01."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    name: str = Field(min_length=1, max_length=64, description="What status output and logs call this RIS.")
    host: str = Field(pattern=r"^[A-Za-z0-9._:%-]+$", description="Its host name or IP address.")
    port: int = Field(default=2575, ge=1, le=65535, description="Its MLLP port.")
    timeout_seconds: float = Field(
        default=30, gt=0, le=3600, description="The longest that one delivery may take, from connecting to the ACK."
    )
    sending_application: ThreeParts = Field(default="MONTERET", description="The sending application, in MSH-3.")
    sending_facility: ThreeParts = Field(default="RADIOLOGY", description="The sending facility, in MSH-4.")
    receiving_application: ThreeParts = Field(default="RIS", description="The receiving application, in MSH-5.")
    receiving_facility: ThreeParts = Field(default="RADIOLOGY", description="The receiving facility, in MSH-6.")
    assigning_authority: ThreeParts = Field(
        default="LOCAL", description="The authority in PID-3 when the images name no issuer of the patient ID."
    )
    interpreter: ThreeParts = Field(
        default="^Draft^AI", description="OBR-32, as ID^family^given. No person read the scan, so agree on a value."
    )
    send_coded_findings: bool = Field(
        default=False, description="Add each finding and its measurements to the ORU, as coded OBX segments."
    )
