"""Importing pretrained Firefox, Marian and T5 models, and exporting models to CTranslate2."""
