"""The sidebar tab. Panels only draw."""
