# Deploys what `zonal-ri package` wrote. See docs/deploying.md.

terraform {
  required_version = ">= 1.5"
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 5.0"
    }
  }
}

locals {
  code     = "${var.package}/lambda.zip"
  template = "${var.package}/template.json"
  s3       = "s3.${data.aws_region.current.id}.${data.aws_partition.current.dns_suffix}"

  # It is always passed, or an update could keep the stack's earlier value.
  packaged_owner_tag = jsondecode(file(local.template)).Parameters.OwnerTag.Default
}

data "aws_partition" "current" {}

data "aws_region" "current" {}

resource "aws_s3_object" "code" {
  bucket = var.bucket
  # CloudFormation updates a function only when its key changes.
  key    = "${var.key_prefix}${var.name}/${filesha256(local.code)}.zip"
  source = local.code

  # A stack that rolls back needs the old code, so that goes last.
  lifecycle {
    create_before_destroy = true
  }
}

# CloudFormation takes only 51,200 bytes inline, which a template with many tags exceeds.
resource "aws_s3_object" "template" {
  bucket = var.bucket
  key    = "${var.key_prefix}${var.name}/${filesha256(local.template)}.json"
  source = local.template

  lifecycle {
    create_before_destroy = true
  }
}

resource "aws_cloudformation_stack" "this" {
  name         = var.name
  template_url = "https://${local.s3}/${aws_s3_object.template.bucket}/${aws_s3_object.template.key}"
  capabilities = ["CAPABILITY_IAM"]
  tags         = var.tags

  parameters = {
    CodeBucket = aws_s3_object.code.bucket
    CodeKey    = aws_s3_object.code.key
    OwnerTag   = var.owner_tag != null ? var.owner_tag : local.packaged_owner_tag
  }
}
