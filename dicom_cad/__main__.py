from dicom_cad.cli.main import main

if __name__ == "__main__":
    main()
