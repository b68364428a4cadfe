variable "package" {
  description = "The folder that `zonal-ri package` wrote."
  type        = string

  validation {
    condition     = fileexists("${var.package}/template.json") && fileexists("${var.package}/lambda.zip")
    error_message = "The folder must hold template.json and lambda.zip. Run `zonal-ri package` on it."
  }
}

variable "bucket" {
  description = "An S3 bucket for the template and the Lambdas' code, in the provider's Region."
  type        = string
}

variable "key_prefix" {
  description = "What their keys start with."
  type        = string
  default     = "zonal-ri/"
}

variable "name" {
  description = "The stack's name. Changing it replaces the ledger."
  type        = string
  default     = "ZonalRi"
}

variable "tags" {
  description = "Tags for the stack, which CloudFormation passes on to its resources."
  type        = map(string)
  default     = {}
}

variable "owner_tag" {
  description = "The key of an instance tag by which to split the use of the slots, such as team. Default: the package's."
  type        = string
  default     = null

  validation {
    condition     = var.owner_tag == null ? true : length(var.owner_tag) <= 128
    error_message = "A tag's key has at most 128 characters."
  }
}
