defaultProject: proj
defaultDataset: web
defaultAssertionDataset: web_checks
defaultLocation: US
