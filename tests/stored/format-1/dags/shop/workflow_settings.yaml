defaultProject: proj
defaultDataset: shop
defaultAssertionDataset: shop_checks
defaultLocation: US
vars:
  day: "2026-01-01"
